// Checked access to a JSON text. Whatever does not have the form that is asked for throws, with the field's name.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace gg {

// A missing field is null. Null counts as an empty list, object or text, and as 0 or false unless a default is given.
class Json {
public:
    static Json parse(std::string_view text);

    Json operator[](const char* field) const;
    std::vector<Json> items(size_t least = 0, size_t most = SIZE_MAX) const;
    std::vector<std::pair<std::string, Json>> fields() const;

    explicit operator bool() const;
    bool is_text() const;
    bool is_list() const;
    bool is_boolean() const;
    bool is_int64() const;

    std::string text() const;
    bool flag(bool if_null = false) const;
    int64_t integer(int64_t if_null = 0) const;
    int64_t at_least(int64_t least, int64_t if_null = 0) const;
    // A position among so many things.
    size_t index(size_t count) const;
    uint64_t uint64() const;
    // Infinities and NaN are texts.
    double real() const;

    void require(bool is_right) const;

private:
    Json(std::shared_ptr<const nlohmann::json> value, const char* name) : value_(std::move(value)), name_(name) {}
    Json child(const nlohmann::json& value, const char* name) const;

    std::shared_ptr<const nlohmann::json> value_;
    const char* name_;
};

}  // namespace gg
