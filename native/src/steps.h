// What a slot holds, and the steps that a driver does itself.
#pragma once

#include <variant>

#include "plan.h"

namespace gg {

// The first `length` items. The newest version owns the end of the storage, so one is added in constant time.
struct Sequence {
    std::shared_ptr<Tensors> storage;
    int64_t length;
};

// An empty optional is nothing, as an absent input is. Any other optional is its content.
using Value = std::variant<std::monostate, Tensor, Sequence>;
using Values = List<Value>;

inline const Tensor& as_tensor(const Value& value) {
    require_intact(std::holds_alternative<Tensor>(value), "a slot is read before a tensor is written to it");
    return std::get<Tensor>(value);
}

inline int64_t as_integer(const Value& value) { return integer_in(as_tensor(value)); }

// Any step but `Run` and `Call`.
Value apply_builtin(const Step& step, const Values& inputs);

}  // namespace gg
