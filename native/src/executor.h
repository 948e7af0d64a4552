// Following a gear's code, and giving each block to its backend.
#pragma once

#include "backends/backend.h"
#include "steps.h"

namespace gg {

// It is used from several threads at once. Each run has its own slots.
class Executor {
public:
    Executor(const CompiledFiles& files, const gg_options& options);

    // The results may share memory with the inputs, the constants and each other.
    Tensors run(const Code& code, Tensors inputs) const;

private:
    Values follow(const Code& code, Values arguments) const;
    void take(const Step& step, Values& slots) const;
    Tensors run_block(size_t number, const Tensors& inputs) const;

    const CompiledFiles& files_;
    int64_t max_trips_;
    std::unique_ptr<Backend> cpu_;
    std::unique_ptr<Backend> npu_;  // Null for a bundle.
};

}  // namespace gg
