// The one exception, which the C API turns into a status, and arithmetic that throws it in place of overflowing.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "graphgear.h"

namespace gg {

struct Error : std::runtime_error {
    Error(gg_status status, const std::string& message) : std::runtime_error(message), status(status) {}
    gg_status status;
};

// An inner size has no gear. The fallback, if there is one, then serves the request.
struct PastLastGear : Error {
    explicit PastLastGear(const std::string& message) : Error(GG_NO_GEAR, message) {}
};

// Texts and numbers, one after another.
template <typename... Parts>
std::string text(const Parts&... parts) {
    std::string joined;
    const auto append = [&joined](const auto& part) {
        if constexpr (std::is_arithmetic_v<std::decay_t<decltype(part)>>) {
            joined += std::to_string(part);
        } else {
            joined += part;
        }
    };
    (append(parts), ...);
    return joined;
}

template <typename... Parts>
[[noreturn, gnu::cold]] void fail(gg_status status, const Parts&... parts) {
    throw Error(status, text(parts...));
}

template <typename... Parts>
[[noreturn, gnu::cold]] void damaged(const Parts&... parts) {
    fail(GG_BAD_BUNDLE, "the bundle is damaged: ", parts..., ". Copy it again in full, or compile the model again.");
}

[[noreturn]] inline void overflowed() { fail(GG_NO_GEAR, "a size does not fit in 64 bits"); }

inline int64_t add(int64_t left, int64_t right) {
    int64_t sum = 0;
    if (__builtin_add_overflow(left, right, &sum)) {
        overflowed();
    }
    return sum;
}

inline int64_t subtract(int64_t left, int64_t right) {
    int64_t difference = 0;
    if (__builtin_sub_overflow(left, right, &difference)) {
        overflowed();
    }
    return difference;
}

inline int64_t multiply(int64_t left, int64_t right) {
    int64_t product = 0;
    if (__builtin_mul_overflow(left, right, &product)) {
        overflowed();
    }
    return product;
}

// These two round as Python does, but a divisor of 0 gives 0.
inline int64_t floor_divide(int64_t left, int64_t right) {
    if (right == 0 || right == -1) {
        return multiply(left, right);
    }
    const bool rounds_up = left % right != 0 && (left < 0) != (right < 0);
    return left / right - (rounds_up ? 1 : 0);
}

inline int64_t modulo(int64_t left, int64_t right) {
    if (right == 0 || right == -1) {
        return 0;
    }
    const int64_t rest = left % right;
    return rest != 0 && (rest < 0) != (right < 0) ? rest + right : rest;
}

}  // namespace gg
