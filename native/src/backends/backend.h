// What a session asks of a backend.
#pragma once

#include "../compiled_files.h"

namespace gg {

// It is used from several threads at once, and loads a block when that is first run.
struct Backend {
    virtual ~Backend() = default;

    // Inputs and outputs are in the block's order, with ONNX's types and layouts. The outputs may outlive the backend.
    virtual Tensors run(size_t block, const Tensors& inputs) = 0;
};

// It runs all blocks of a bundle, and the host's of a build.
std::unique_ptr<Backend> cpu_backend(const CompiledFiles& files, const gg_options& options);
// These run the other blocks of a build.
std::unique_ptr<Backend> qnn_backend(const CompiledFiles& files, const gg_options& options);
std::unique_ptr<Backend> callback_backend(const CompiledFiles& files, const gg_backend& callbacks);

}  // namespace gg
