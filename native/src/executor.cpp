#include "executor.h"

#include <iterator>

#include "errors.h"

namespace gg {
namespace {

constexpr int64_t default_max_trips = 1 << 24;

std::unique_ptr<Backend> npu_backend(const CompiledFiles& files, const gg_options& options) {
    const std::string& toolchain = files.plan().built_by;
    if (toolchain.empty()) {
        return nullptr;
    }
    if (options.backend != nullptr) {
        return callback_backend(files, options);
    }
    if (toolchain != "qnn") {
        fail(GG_UNSUPPORTED, "this is a build for ", toolchain, ", whose blocks run only on the vendor's runtime. ",
             "Give gg_open a backend.");
    }
    return qnn_backend(files, options);
}

const Value& read(const Values& slots, Slot slot) {
    if (std::holds_alternative<Unwritten>(slots.at(slot))) {
        damaged("the slot ", slot, " is read before it is written");
    }
    return slots[slot];
}

Values read(const Values& slots, const Slots& sources) {
    Values values;
    values.reserve(sources.size());
    for (const Slot slot : sources) {
        values.push_back(read(slots, slot));
    }
    return values;
}

template <typename List>
void write(Values& slots, const Slots& targets, List values) {
    for (size_t position = 0; position < targets.size(); ++position) {
        slots.at(targets[position]) = std::move(values.at(position));
    }
}

Tensors as_tensors(Values values) {
    Tensors tensors;
    tensors.reserve(values.size());
    for (Value& value : values) {
        as_tensor(value);
        tensors.push_back(std::get<Tensor>(std::move(value)));
    }
    return tensors;
}

bool matches(const Tensor& tensor, const BlockPort& port) {
    bool is_alike = tensor.dtype() == port.dtype.value_or(tensor.dtype());
    if (port.shape) {
        const Shape& declared = *port.shape;
        is_alike = is_alike && declared.size() == tensor.rank();
        for (size_t axis = 0; is_alike && axis < declared.size(); ++axis) {
            is_alike = declared[axis] == varies || declared[axis] == tensor.shape()[axis];
        }
    }
    return is_alike;
}

void require_ports(const Block& block, const std::vector<BlockPort>& ports, const Tensors& tensors) {
    for (size_t position = 0; position < ports.size(); ++position) {
        const Tensor& tensor = tensors.at(position);
        if (!matches(tensor, ports[position])) {
            fail(GG_RUN_FAILED, "\"", ports[position].name, "\" of ", block.file, " is ", name_of(tensor.dtype()),
                 show(tensor.shape()), ", which is not the type that the plan gives it");
        }
    }
}

}  // namespace

Executor::Executor(const CompiledFiles& files, const gg_options& options)
    : files_(files),
      max_trips_(options.max_trips > 0 ? options.max_trips : default_max_trips),
      cpu_(cpu_backend(files, options)),
      npu_(npu_backend(files, options)) {}

Tensors Executor::run(const Code& code, Tensors inputs) const {
    // Before, as reading a mapped file that has shrunk is a crash. After, as the results would be wrong.
    files_.require_weights_not_overwritten();
    Values results = follow(code, {std::make_move_iterator(inputs.begin()), std::make_move_iterator(inputs.end())});
    files_.require_weights_not_overwritten();
    return as_tensors(std::move(results));
}

// One loop from segment to segment, so that the stack does not grow with the trips.
Values Executor::follow(const Code& code, Values arguments) const {
    Values slots(code.slot_count);
    slots.back() = EmptyOptional{};
    for (const auto& [slot, constant] : code.constants) {
        slots.at(slot) = files_.constants().at(constant);
    }
    const Segment* segment = &code.segments.at(0);
    write(slots, segment->parameters, std::move(arguments));
    std::vector<int64_t> visits;
    while (true) {
        for (const Step& step : segment->steps) {
            take(step, slots);
        }
        const Exit& exit = segment->exit;
        if (exit.kind == Exit::Kind::returns) {
            return read(slots, exit.values);
        }
        const bool jumps = exit.kind == Exit::Kind::jumps;
        const size_t next =
            jumps || as_tensor(read(slots, exit.condition)).integer() != 0 ? exit.target : exit.if_false;
        segment = &code.segments.at(next);
        if (jumps) {
            write(slots, segment->parameters, read(slots, exit.values));
        }
        // A loop's test is visited once more than its body.
        visits.resize(code.segments.size());
        if (visits[next]++ > max_trips_) {
            fail(GG_RUN_FAILED, "a loop has not ended after ", max_trips_,
                 " trips. Check the request, or raise max_trips.");
        }
    }
}

void Executor::take(const Step& step, Values& slots) const {
    Values inputs = read(slots, step.inputs);
    if (step.op == Op::run) {
        write(slots, step.outputs, run_block(step.block, as_tensors(std::move(inputs))));
    } else if (step.op == Op::call) {
        int64_t position = 0;
        for (const Selector& selector : step.selectors) {
            const int64_t chosen = as_tensor(read(slots, selector.slot)).integer();
            if (chosen < 0 || chosen >= selector.gears) {
                damaged("a step chooses a section that is not there");
            }
            position = position * selector.gears + chosen;
        }
        const Code& section = files_.plan().sections.at(step.sections.at(static_cast<size_t>(position)));
        write(slots, step.outputs, follow(section, std::move(inputs)));
    } else {
        Value result = apply_builtin(step, inputs);
        slots.at(step.outputs.at(0)) = std::move(result);
    }
}

Tensors Executor::run_block(size_t number, const Tensors& inputs) const {
    const Block& block = files_.plan().blocks.at(number);
    require_ports(block, block.inputs, inputs);
    Tensors outputs = (npu_ != nullptr && !block.host ? npu_ : cpu_)->run(number, inputs);
    require_ports(block, block.outputs, outputs);
    return outputs;
}

}  // namespace gg
