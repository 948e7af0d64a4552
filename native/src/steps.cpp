#include "steps.h"

#include <algorithm>

#include "errors.h"
#include "formulas.h"

namespace gg {
namespace {

bool is_given(const Values& inputs, size_t position) {
    return position < inputs.size() && !std::holds_alternative<EmptyOptional>(inputs[position]);
}

int64_t as_integer(const Value& value) { return as_tensor(value).integer(); }

const Sequence& as_sequence(const Value& value) {
    if (!std::holds_alternative<Sequence>(value)) {
        damaged("a step needs a sequence, and its slot holds none");
    }
    return std::get<Sequence>(value);
}

int64_t length_of(const Value& sequence) { return static_cast<int64_t>(as_sequence(sequence).length); }

Tensors items_of(const Value& sequence) {
    const auto first = as_sequence(sequence).storage->begin();
    return {first, first + length_of(sequence)};
}

Sequence sequence_of(Tensors items) {
    const size_t length = items.size();
    return {std::make_shared<Tensors>(std::move(items)), length};
}

Tensor boolean(bool value) { return from_integer(GG_BOOL, value ? 1 : 0); }

// A negative position counts from the end.
int64_t position_in(int64_t length, int64_t position, int64_t last) {
    if (position < -length || position > last) {
        fail(GG_RUN_FAILED, "the position ", position, " is outside a sequence of ", length);
    }
    return position < 0 ? position + length : position;
}

size_t axis_in(size_t rank, int64_t axis) {
    const auto count = static_cast<int64_t>(rank);
    if (axis < -count || axis >= count) {
        fail(GG_RUN_FAILED, "a tensor of rank ", rank, " has no axis ", axis);
    }
    return static_cast<size_t>(modulo(axis, count));
}

Shape with_axis(Shape shape, int64_t axis, int64_t size) {
    shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis_in(shape.size() + 1, axis)), size);
    return shape;
}

const Tensor& item_at(const Value& sequence, int64_t position) {
    const int64_t length = length_of(sequence);
    return as_sequence(sequence).storage->at(static_cast<size_t>(position_in(length, position, length - 1)));
}

Tensor join(Tensors items, int64_t axis, bool on_new_axis) {
    if (items.empty()) {
        fail(GG_RUN_FAILED, "an empty sequence cannot be joined");
    }
    if (on_new_axis) {
        for (Tensor& item : items) {
            item = item.reshaped(with_axis(item.shape(), axis, 1));
        }
    }
    return concatenate(items, axis_in(items[0].rank(), axis));
}

Tensor stack(const Step& step, Tensors items) {
    if (items.empty()) {
        return {step.dtype, with_axis(step.shape, step.axis, 0)};
    }
    if (step.reverse) {
        std::reverse(items.begin(), items.end());
    }
    return join(std::move(items), step.axis, true);
}

Sequence insert(const Values& inputs) {
    const Sequence& sequence = as_sequence(inputs[0]);
    const int64_t length = length_of(inputs[0]);
    const int64_t position = is_given(inputs, 2) ? position_in(length, as_integer(inputs[2]), length) : length;
    if (position == length && sequence.length == sequence.storage->size()) {
        sequence.storage->push_back(as_tensor(inputs[1]));
        return {sequence.storage, sequence.length + 1};
    }
    Tensors items = items_of(inputs[0]);
    items.insert(items.begin() + position, as_tensor(inputs[1]));
    return sequence_of(std::move(items));
}

Sequence erase(const Values& inputs) {
    const int64_t length = length_of(inputs[0]);
    Tensors items = items_of(inputs[0]);
    items.erase(items.begin() + position_in(length, is_given(inputs, 1) ? as_integer(inputs[1]) : -1, length - 1));
    return sequence_of(std::move(items));
}

Sequence split(const Step& step, const Values& inputs) {
    const Tensor& whole = as_tensor(inputs[0]);
    const size_t axis = axis_in(whole.rank(), step.axis);
    const int64_t length = whole.shape()[axis];
    Tensors parts;
    if (is_given(inputs, 1) && as_tensor(inputs[1]).rank() > 0) {
        const Tensor& sizes = as_tensor(inputs[1]);
        int64_t start = 0;
        for (size_t position = 0; position < sizes.count() && sizes.integer_at(position) >= 0; ++position) {
            const int64_t stop = add(start, sizes.integer_at(position));
            parts.push_back(span(whole, axis, start, stop));
            start = stop;
        }
        if (start != length || parts.size() != sizes.count()) {
            fail(GG_RUN_FAILED, "the sizes of a split are negative, or do not add up to ", length);
        }
        return sequence_of(std::move(parts));
    }
    const int64_t size = is_given(inputs, 1) ? as_integer(inputs[1]) : 1;
    if (size < 1) {
        fail(GG_RUN_FAILED, "cannot split into parts of ", size);
    }
    for (int64_t start = 0; start < length; start = add(start, size)) {
        Tensor& part = parts.emplace_back(span(whole, axis, start, add(start, size)));
        if (!step.keepdims) {
            Shape shape = part.shape();
            shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
            part = part.reshaped(shape);
        }
    }
    return sequence_of(std::move(parts));
}

bool continues(const Values& inputs) {
    const bool is_below_limit = !is_given(inputs, 1) || as_integer(inputs[0]) < as_integer(inputs[1]);
    return is_below_limit && (!is_given(inputs, 2) || as_integer(inputs[2]) != 0);
}

[[noreturn]] void give_up(const Step& step) {
    const std::string message =
        text("the request took a branch that cannot run: ", step.message, " (at the node \"", step.name, "\")");
    // A check inside a branch can tell it only in words.
    if (step.message.find("\" is past its largest gear") != std::string::npos) {
        throw PastLastGear(message);
    }
    throw Error(GG_RUN_FAILED, message);
}

}  // namespace

const Tensor& as_tensor(const Value& value) {
    if (!std::holds_alternative<Tensor>(value)) {
        damaged("a step needs a tensor, and its slot holds none");
    }
    return std::get<Tensor>(value);
}

Value apply_builtin(const Step& step, const Values& inputs) {
    switch (step.op) {
        case Op::choose:
            return from_integer(GG_INT64,
                                static_cast<int64_t>(choose_gear(as_integer(inputs[0]), step.name, step.gears)));
        case Op::continues: return boolean(continues(inputs));
        case Op::increment: {
            const Tensor& trip = as_tensor(inputs[0]);
            return from_integer(trip.dtype(), add(trip.integer(), 1)).reshaped(trip.shape());
        }
        case Op::stack: return stack(step, items_of(inputs[0]));
        case Op::mapped_item:
            return std::holds_alternative<Tensor>(inputs[0]) ? as_tensor(inputs[0])
                                                             : item_at(inputs[0], as_integer(inputs[1]));
        case Op::sequence_empty:
        case Op::sequence_construct: {
            Tensors items;
            for (const Value& input : inputs) {
                items.push_back(as_tensor(input));
            }
            return sequence_of(std::move(items));
        }
        case Op::sequence_insert: return insert(inputs);
        case Op::sequence_erase: return erase(inputs);
        case Op::sequence_at: return item_at(inputs[0], as_integer(inputs[1]));
        case Op::sequence_length: return from_integer(GG_INT64, length_of(inputs[0]));
        case Op::split_to_sequence: return split(step, inputs);
        case Op::concat_from_sequence: return join(items_of(inputs[0]), step.axis, step.new_axis);
        case Op::optional: return inputs.empty() ? EmptyOptional{} : inputs[0];
        case Op::optional_has_element: return boolean(is_given(inputs, 0));
        case Op::optional_get_element:
            if (!is_given(inputs, 0)) {
                fail(GG_RUN_FAILED, "an optional value is empty");
            }
            return inputs[0];
        default: give_up(step);
    }
}

}  // namespace gg
