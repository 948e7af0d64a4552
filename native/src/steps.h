// What a slot holds, and the steps that a driver does itself.
#pragma once

#include <variant>

#include "plan.h"

namespace gg {

struct Unwritten {};
struct EmptyOptional {};

// The first `length` items. The newest version owns the end of the storage, so one is added in constant time.
struct Sequence {
    std::shared_ptr<Tensors> storage;
    size_t length;
};

// An optional that is not empty is its content.
using Value = std::variant<Unwritten, EmptyOptional, Tensor, Sequence>;
using Values = std::vector<Value>;

// It throws if the value is something else.
const Tensor& as_tensor(const Value& value);

// Any step but a run and a call. The reader has checked the number of inputs.
Value apply_builtin(const Step& step, const Values& inputs);

}  // namespace gg
