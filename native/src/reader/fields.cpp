#include "fields.h"

#include <algorithm>

#include "plan.h"

namespace gg {

void require(bool is_right, const char* fault) {
    if (!is_right) {
        damaged(fault);
    }
}

std::vector<size_t> indices(const std::vector<Json>& items, size_t count) {
    return list_of(items, [count](const Json& item) { return item.index(count); });
}

std::vector<int64_t> counts(const std::vector<Json>& items) {
    return list_of(items, [](const Json& item) { return item.at_least(0, -1); });
}

Shape static_shape(const Json& json) { return counts(json.items(0, max_rank)); }

Shape declared_shape(const Json& json) {
    return list_of(json.items(0, max_rank),
                   [](const Json& size) { return size.is_int64() ? std::max(size.integer(), varies) : varies; });
}

gg_dtype read_dtype(const Json& json) {
    json.require(json.is_text());
    const std::optional<gg_dtype> dtype = dtype_named(json.text());
    if (!dtype) {
        unsupported("the plan has tensors of ", json.text() == "object" ? "strings" : json.text());
    }
    return *dtype;
}

Tensor read_scalar(const Json& json, gg_dtype dtype) {
    if (json.is_boolean()) {
        return from_integer(dtype, json.flag() ? 1 : 0);
    }
    if (json.is_int64()) {
        return from_integer(dtype, json.integer());
    }
    if (dtype == GG_UINT64 && !json.is_text()) {
        uint64_t large = json.uint64();
        return Tensor(dtype, {}, &large, sizeof large).copy();
    }
    return from_real(dtype, json.real());
}

}  // namespace gg
