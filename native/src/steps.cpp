#include "steps.h"

#include "formulas.h"

namespace gg {
namespace {

bool is_given(const Values& inputs, size_t position) {
    return position < inputs.size() && !std::holds_alternative<std::monostate>(inputs[position]);
}

Tensors items_of(const Value& value) {
    const auto& [storage, length] = std::get<Sequence>(value);
    return {storage->begin(), storage->begin() + length};
}

Sequence sequence_of(const Tensors& items) {
    return {std::make_shared<Tensors>(items), static_cast<int64_t>(items.size())};
}

// A negative position counts from the end.
int64_t position_in(int64_t length, int64_t position, int64_t last) {
    require(-length <= position && position <= last, GG_RUN_FAILED, "the position ", position,
            " is outside a sequence or a shape of ", length);
    return position < 0 ? position + length : position;
}

int64_t position_in(int64_t length, int64_t position) { return position_in(length, position, length - 1); }

Shape with_axis(Shape shape, int64_t axis, int64_t size) {
    shape.insert(shape.begin() + position_in(shape.size() + 1, axis), size);
    return shape;
}

Tensor item_at(const Values& inputs) {
    const auto& [storage, length] = std::get<Sequence>(inputs[0]);
    return (*storage)[position_in(length, as_integer(inputs[1]))];
}

Tensor join(Tensors items, int64_t axis, bool on_new_axis) {
    require(!items.empty(), GG_RUN_FAILED, "an empty sequence cannot be joined");
    if (on_new_axis) {
        items = items.map([&](const Tensor& item) { return item.reshaped(with_axis(item.shape(), axis, 1)); });
    }
    return concatenate(items, position_in(items[0].shape().size(), axis));
}

Tensor stack(const Step& step, Tensors items) {
    if (items.empty()) return {step.dtype, with_axis(step.shape, step.axis, 0)};
    if (step.reverse) std::reverse(items.begin(), items.end());
    return join(std::move(items), step.axis, true);
}

Sequence insert(const Values& inputs) {
    const auto& [storage, length] = std::get<Sequence>(inputs[0]);
    const int64_t position = is_given(inputs, 2) ? position_in(length, as_integer(inputs[2]), length) : length;
    if (position == static_cast<int64_t>(storage->size())) {
        storage->push_back(as_tensor(inputs[1]));
        return {storage, length + 1};
    }
    Tensors items = items_of(inputs[0]);
    items.insert(items.begin() + position, as_tensor(inputs[1]));
    return sequence_of(items);
}

Sequence erase(const Values& inputs) {
    Tensors items = items_of(inputs[0]);
    items.erase(items.begin() + position_in(items.size(), is_given(inputs, 1) ? as_integer(inputs[1]) : -1));
    return sequence_of(items);
}

Sequence split(const Step& step, const Values& inputs) {
    const Tensor& whole = as_tensor(inputs[0]);
    const int64_t axis = position_in(whole.shape().size(), step.axis);
    const int64_t length = whole.shape()[axis];
    const Tensor given = is_given(inputs, 1) ? as_tensor(inputs[1]) : scalar(GG_INT64, 1);
    const bool has_one_size = given.shape().empty();
    Shape sizes = elements<int64_t>(given);
    if (has_one_size) {
        const int64_t size = sizes[0];
        require(size > 0, GG_RUN_FAILED, "cannot split into parts of ", size);
        sizes.assign(length / size, size);
        if (length % size > 0) sizes.push_back(length % size);
    }
    Shape squeezed = whole.shape();
    squeezed.erase(squeezed.begin() + axis);
    Tensors parts;
    int64_t start = 0;
    for (const int64_t size : sizes) {
        const Tensor part = slice(whole, axis, start, add(start, size));
        parts.push_back(has_one_size && !step.keepdims ? part.reshaped(squeezed) : part);
        start += size;
    }
    require(start == length && !sizes.any([](int64_t size) { return size < 0; }), GG_RUN_FAILED,
            "the sizes of a split are negative, or do not add up to ", length);
    return sequence_of(parts);
}

bool continues(const Values& inputs) {
    const bool is_below_limit = !is_given(inputs, 1) || as_integer(inputs[0]) < as_integer(inputs[1]);
    return is_below_limit && (!is_given(inputs, 2) || as_integer(inputs[2]) != 0);
}

Tensor increment(const Tensor& trip) {
    return tensor_of<int64_t>(trip.dtype(), trip.shape(), {add(integer_in(trip), 1)});
}

}  // namespace

Value apply_builtin(const Step& step, const Values& inputs) {
    const std::string_view op = step.op;
    if (op == "Continues") return scalar(GG_BOOL, continues(inputs));
    if (op == "Increment") return increment(as_tensor(inputs[0]));
    if (op == "Choose") return scalar(GG_INT64, choose_gear(step.name, as_integer(inputs[0]), step.gears));
    if (op == "Stack") return stack(step, items_of(inputs[0]));
    if (op == "MappedItem") return std::holds_alternative<Tensor>(inputs[0]) ? inputs[0] : item_at(inputs);
    if (op == "SequenceEmpty" || op == "SequenceConstruct") return sequence_of(inputs.map(as_tensor));
    if (op == "SequenceInsert") return insert(inputs);
    if (op == "SequenceErase") return erase(inputs);
    if (op == "SequenceAt") return item_at(inputs);
    if (op == "SequenceLength") return scalar(GG_INT64, std::get<Sequence>(inputs[0]).length);
    if (op == "SplitToSequence") return split(step, inputs);
    if (op == "ConcatFromSequence") return join(items_of(inputs[0]), step.axis, step.new_axis);
    if (op == "Optional") return inputs.empty() ? Value() : inputs[0];
    if (op == "OptionalHasElement") return scalar(GG_BOOL, is_given(inputs, 0));
    if (op == "OptionalGetElement") {
        require(is_given(inputs, 0), GG_RUN_FAILED, "an optional value is empty");
        return inputs[0];
    }
    require_intact(op == "Fail", "its plan has the step ", op);
    const std::string message =
        text("the request took a branch that cannot run: ", step.message, " (at the node \"", step.node, "\")");
    // A check inside a branch can tell it only in words.
    if (step.message.find("\" is past its largest gear") != std::string::npos) throw PastLastGear(message);
    throw Error(GG_RUN_FAILED, message);
}

}  // namespace gg
