// The kinds of field that all parts of a plan have.
#pragma once

#include <map>

#include "errors.h"
#include "json.h"
#include "tensor.h"

namespace gg {

// It throws, as for a damaged bundle.
void require(bool is_right, const char* fault);

template <typename... Parts>
[[noreturn]] void unsupported(const Parts&... parts) {
    fail(GG_UNSUPPORTED, parts..., ", which the native runtime leaves out. Run the model with Python's Session.");
}

// Things of one kind, numbered in the order in which they are added.
class Names {
public:
    explicit Names(const char* kind) : kind_(kind) {}

    void add(const std::string& name) { numbers_.emplace(name, count_++); }
    bool has(const std::string& name) const { return numbers_.count(name) != 0; }

    size_t operator[](const std::string& name) const {
        if (!has(name)) {
            damaged("its plan names \"", name, "\", which is no ", kind_);
        }
        return numbers_.at(name);
    }

private:
    const char* kind_;
    std::map<std::string, size_t> numbers_;
    size_t count_ = 0;
};

template <typename Read>
auto list_of(const std::vector<Json>& items, Read read) {
    std::vector<decltype(read(items[0]))> list;
    list.reserve(items.size());
    for (const Json& item : items) {
        list.push_back(read(item));
    }
    return list;
}

// Positions among so many things.
std::vector<size_t> indices(const std::vector<Json>& items, size_t count);
std::vector<int64_t> counts(const std::vector<Json>& items);
Shape static_shape(const Json& json);
// A size may be `varies`.
Shape declared_shape(const Json& json);
gg_dtype read_dtype(const Json& json);
Tensor read_scalar(const Json& json, gg_dtype dtype);

}  // namespace gg
