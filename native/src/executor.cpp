#include "executor.h"

namespace gg {
namespace {

constexpr int64_t default_max_trips = 1 << 24;

std::unique_ptr<Backend> npu_backend(const CompiledFiles& files, const gg_options& options) {
    const std::string& toolchain = files.plan().built_by;
    if (toolchain.empty()) return nullptr;
    if (options.backend != nullptr) return callback_backend(files, *options.backend);
    require(toolchain == "qnn", GG_UNSUPPORTED, "this is a build for ", toolchain,
            ", whose blocks run only on the vendor's runtime. Give gg_open a backend.");
    return qnn_backend(files, options);
}

Values as_values(const Tensors& tensors) { return {tensors.begin(), tensors.end()}; }

Values read(const Values& slots, const List<std::optional<Slot>>& sources) {
    return sources.map([&](const std::optional<Slot>& slot) { return slot ? slots[*slot] : Value(); });
}

void write(Values& slots, const List<Slot>& targets, Values values) {
    require_intact(targets.size() == values.size(), values.size(), " values are to fill ", targets.size(), " slots");
    for (size_t position = 0; position < targets.size(); ++position) {
        slots[targets[position]] = std::move(values[position]);
    }
}

}  // namespace

Executor::Executor(const CompiledFiles& files, const gg_options& options)
    : files_(files),
      max_trips_(options.max_trips > 0 ? options.max_trips : default_max_trips),
      cpu_(cpu_backend(files, options)),
      npu_(npu_backend(files, options)) {}

Tensors Executor::run(const Code& code, const Tensors& inputs, size_t result_count) const {
    // Before, as reading a mapped file that has shrunk is a crash. After, as the results would be wrong.
    files_.require_weights_not_overwritten();
    Tensors results = follow(code, as_values(inputs), false).map(as_tensor);
    files_.require_weights_not_overwritten();
    require_intact(results.size() == result_count, "its code gives ", results.size(), " results, not ", result_count);
    for (Tensor& result : results) result.unshare();
    return results;
}

// One loop goes from segment to segment, so that the stack does not grow with the trips.
Values Executor::follow(const Code& code, Values arguments, bool is_called) const {
    Values slots(code.slots.size());
    for (const auto& [slot, constant] : code.constants) slots[slot] = constant;
    write(slots, code.segments[0].parameters, std::move(arguments));
    List<int64_t> visits(code.segments.size());
    for (size_t current = 0;;) {
        for (const Step& step : code.segments[current].steps) write(slots, step.outputs, take(step, slots, is_called));
        const Exit& exit = code.segments[current].exit;
        if (exit.kind == "return") return read(slots, exit.values);
        if (exit.kind == "branch") {
            current = as_integer(slots[exit.condition]) != 0 ? exit.if_true : exit.if_false;
        } else {
            require_intact(exit.kind == "jump", "a segment of its plan has no exit");
            current = exit.target;
            write(slots, code.segments[current].parameters, read(slots, exit.values));
        }
        // A loop's test is visited once more than its body.
        require(visits[current]++ <= max_trips_, GG_RUN_FAILED, "a loop has not ended after ", max_trips_,
                " trips. Check the request, or raise max_trips.");
    }
}

Values Executor::take(const Step& step, const Values& slots, bool is_called) const {
    Values inputs = read(slots, step.inputs);
    if (step.op == "Run") {
        Backend& backend = npu_ != nullptr && !plan().blocks[step.block].host ? *npu_ : *cpu_;
        return as_values(backend.run(step.block, inputs.map(as_tensor)));
    }
    if (step.op != "Call") return {apply_builtin(step, inputs)};
    require_intact(!is_called, "a section that is called calls another");  // This bounds the stack.
    int64_t position = 0;
    for (const Selector& selector : step.selectors) {
        position = add(multiply(position, selector.gears), as_integer(slots[selector.slot]));
    }
    return follow(plan().sections[step.sections[position]], std::move(inputs), true);
}

}  // namespace gg
