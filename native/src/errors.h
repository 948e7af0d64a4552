// The exception that the C API turns into a status.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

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

template <typename... Parts>
std::string text(const Parts&... parts) {
    std::ostringstream stream;
    (stream << ... << parts);
    return stream.str();
}

// The parts of the message are joined only if it fails.
template <typename... Parts>
void require(bool holds, gg_status status, const Parts&... parts) {
    if (!holds) throw Error(status, text(parts...));
}

template <typename... Parts>
[[noreturn]] void damaged(const Parts&... parts) {
    throw Error(GG_BAD_BUNDLE,
                text("the bundle is damaged: ", parts..., ". Copy it again in full, or compile it again."));
}

template <typename... Parts>
void require_intact(bool holds, const Parts&... parts) {
    if (!holds) damaged(parts...);
}

}  // namespace gg
