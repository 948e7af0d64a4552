// Containers and arithmetic that throw where C++ would leave the result undefined. So no plan need be trusted.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "errors.h"

namespace gg {

template <typename T>
struct List : std::vector<T> {
    using std::vector<T>::vector;

    [[gnu::always_inline]] T& operator[](size_t position) { return this->data()[checked(position)]; }
    [[gnu::always_inline]] const T& operator[](size_t position) const { return this->data()[checked(position)]; }

    bool has(const T& item) const { return std::find(this->begin(), this->end(), item) != this->end(); }

    template <typename Test>
    bool any(Test passes) const {
        return std::any_of(this->begin(), this->end(), passes);
    }

    // The first item that passes, or null.
    template <typename Test>
    const T* find(Test passes) const {
        const auto found = std::find_if(this->begin(), this->end(), passes);
        return found == this->end() ? nullptr : &*found;
    }

    template <typename Convert>
    auto map(Convert convert) const {
        List<std::decay_t<std::invoke_result_t<Convert, const T&>>> results;
        results.reserve(this->size());
        for (const T& item : *this) results.push_back(convert(item));
        return results;
    }

private:
    // A build for size would not inline it, and padding would then take five times as long.
    [[gnu::always_inline]] size_t checked(size_t position) const {
        if (position >= this->size()) damaged("its plan leads to position ", position, " in a list of ", this->size());
        return position;
    }
};

template <typename Key, typename T>
struct Table : std::map<Key, T> {
    bool has(const Key& key) const { return this->count(key) > 0; }
    std::optional<T> get(const Key& key) const { return has(key) ? std::optional(at(key)) : std::nullopt; }

    const T& at(const Key& key) const {
        const auto found = this->find(key);
        require_intact(found != this->end(), "its plan names \"", key, "\", which is not there");
        return found->second;
    }
};

template <typename T>
std::ostream& operator<<(std::ostream& stream, const List<T>& list) {
    stream << "[";
    for (size_t position = 0; position < list.size(); ++position) {
        stream << (position > 0 ? ", " : "") << list[position];
    }
    return stream << "]";
}

inline int64_t add(int64_t left, int64_t right) {
    require(!__builtin_add_overflow(left, right, &left), GG_NO_GEAR, "a size does not fit in 64 bits");
    return left;
}

inline int64_t multiply(int64_t left, int64_t right) {
    require(!__builtin_mul_overflow(left, right, &left), GG_NO_GEAR, "a size does not fit in 64 bits");
    return left;
}

// These two round as Python does, but a divisor of 0 gives 0.
inline int64_t floor_divide(int64_t left, int64_t right) {
    if (right == 0 || right == -1) return multiply(left, right);
    const bool was_rounded_up = left % right != 0 && (left < 0) != (right < 0);
    return left / right - (was_rounded_up ? 1 : 0);
}

inline int64_t modulo(int64_t left, int64_t right) {
    if (right == 0 || right == -1) return 0;
    const int64_t rest = left % right;
    return rest != 0 && (rest < 0) != (right < 0) ? rest + right : rest;
}

}  // namespace gg
