// What a session asks of a backend.
#pragma once

#include <memory>

#include "../compiled_files.h"

namespace gg {

// It is used from several threads at once, and loads a block when that is first run.
class Backend {
public:
    Backend() = default;
    Backend(const Backend&) = delete;
    Backend& operator=(const Backend&) = delete;
    virtual ~Backend() = default;

    // `block` is a position in the plan. Inputs and outputs are in the block's order, with ONNX's types and layouts.
    // The caller checks both against the plan's types. The outputs own their memory, and may outlive the backend.
    virtual Tensors run(size_t block, const Tensors& inputs) = 0;
};

// `files` outlives each of these, and `options` does not.

// Runs all blocks of a bundle, and the host's of a build.
std::unique_ptr<Backend> cpu_backend(const CompiledFiles& files, const gg_options& options);
// These run the other blocks of a build: the first for Qualcomm, the second where `options.backend` is given.
std::unique_ptr<Backend> qnn_backend(const CompiledFiles& files, const gg_options& options);
std::unique_ptr<Backend> callback_backend(const CompiledFiles& files, const gg_options& options);

}  // namespace gg
