// Following a gear's code, and giving each block to its backend.
#pragma once

#include "backends/backend.h"
#include "steps.h"

namespace gg {

// It is used from several threads at once. Each run has its own slots.
class Executor {
public:
    Executor(const CompiledFiles& files, const gg_options& options);

    const Plan& plan() const { return files_.plan(); }
    // The inputs are dense. The results share no memory with them, with the constants, or with each other.
    Tensors run(const Code& code, const Tensors& inputs, size_t result_count) const;

private:
    Values follow(const Code& code, Values arguments, bool is_called) const;
    Values take(const Step& step, const Values& slots, bool is_called) const;

    const CompiledFiles& files_;
    int64_t max_trips_;
    std::unique_ptr<Backend> cpu_;
    std::unique_ptr<Backend> npu_;  // Null for a bundle.
};

}  // namespace gg
