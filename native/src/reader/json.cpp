#include "json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "errors.h"

namespace gg {

// The library neither parses nor frees by recursion, so deep nesting does no harm here.
Json Json::parse(std::string_view text) {
    auto root = std::make_shared<nlohmann::json>(nlohmann::json::parse(text, nullptr, false));
    if (!root->is_object()) {
        damaged("plan.json is truncated, or is no JSON object");
    }
    return {std::move(root), "plan"};
}

Json Json::child(const nlohmann::json& value, const char* name) const { return {{value_, &value}, name}; }

Json Json::operator[](const char* field) const {
    static const nlohmann::json null;
    require(value_->is_object() || value_->is_null());
    const auto found = value_->find(field);
    return child(found == value_->end() ? null : *found, field);
}

std::vector<Json> Json::items(size_t least, size_t most) const {
    require((is_list() || value_->is_null()) && value_->size() >= least && value_->size() <= most);
    std::vector<Json> items;
    for (const nlohmann::json& item : *value_) {
        items.push_back(child(item, name_));
    }
    return items;
}

std::vector<std::pair<std::string, Json>> Json::fields() const {
    require(value_->is_object() || value_->is_null());
    std::vector<std::pair<std::string, Json>> fields;
    for (auto field = value_->begin(); field != value_->end(); ++field) {
        fields.emplace_back(field.key(), child(*field, name_));
    }
    return fields;
}

Json::operator bool() const { return !value_->is_null(); }

bool Json::is_text() const { return value_->is_string(); }

bool Json::is_list() const { return value_->is_array(); }

bool Json::is_boolean() const { return value_->is_boolean(); }

bool Json::is_int64() const {
    return value_->is_number_unsigned() ? value_->get<uint64_t>() <= INT64_MAX : value_->is_number_integer();
}

std::string Json::text() const {
    require(is_text() || value_->is_null());
    return is_text() ? value_->get<std::string>() : "";
}

bool Json::flag(bool if_null) const {
    require(is_boolean() || value_->is_null());
    return is_boolean() ? value_->get<bool>() : if_null;
}

int64_t Json::integer(int64_t if_null) const {
    require(is_int64() || value_->is_null());
    return is_int64() ? value_->get<int64_t>() : if_null;
}

int64_t Json::at_least(int64_t least, int64_t if_null) const {
    require(integer(if_null) >= least);
    return integer(if_null);
}

size_t Json::index(size_t count) const {
    require(static_cast<uint64_t>(at_least(0)) < count);
    return static_cast<size_t>(integer());
}

uint64_t Json::uint64() const {
    require(value_->is_number_unsigned());
    return value_->get<uint64_t>();
}

double Json::real() const {
    if (value_->is_number()) {
        return value_->get<double>();
    }
    const std::string word = text();
    if (word == "inf" || word == "-inf") {
        return word == "inf" ? HUGE_VAL : -HUGE_VAL;
    }
    require(word == "nan" || word == "0");
    return word == "nan" ? std::nan("") : 0;
}

void Json::require(bool is_right) const {
    if (!is_right) {
        damaged("the plan's \"", name_, "\" is missing, out of range or of the wrong kind");
    }
}

}  // namespace gg
