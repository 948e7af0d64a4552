// Reading a plan. Each kind of field has one overload of `read`, and the structs of plan.h list their fields.
#include <nlohmann/json.hpp>

#include "plan.h"

namespace gg {
namespace {

// It is never const, as only then does `[]` give null for a missing field. It is never copied, as that recurses.
using Json = nlohmann::json;

constexpr int64_t format = 3;
constexpr int max_formula_depth = 1000;
constexpr const char* left_out = ", which the native runtime leaves out. Run the model with Python's Session.";

// From "switch_, inputs" to the keys "switch" and "inputs".
List<std::string> keys_in(const char* field_names) {
    List<std::string> keys;
    std::istringstream words(field_names);
    for (std::string word; words >> word;) keys.push_back(word.substr(0, word.find_last_not_of("_,") + 1));
    return keys;
}

class Reader {
public:
    explicit Reader(std::string_view weights) : weights_(weights) {}

    Plan read_plan(Json& root) {
        try {
            return read_root(root);
        } catch (const Error& error) {
            if (error.status != GG_RUN_FAILED) throw;
            damaged(error.what());  // A tensor that cannot be made.
        } catch (const Json::exception&) {
            wrong_form();
        } catch (const std::out_of_range&) {
            wrong_form();
        }
    }

private:
    using Positions = Table<std::string, int64_t>;

    Plan read_root(Json& root) {
        require_format(root);
        const auto weights_bytes = field<int64_t>(root, "weights_bytes");
        require_intact(static_cast<uint64_t>(weights_bytes) == weights_.size(), "weights.bin has ", weights_.size(),
                       " bytes, not ", weights_bytes);
        Plan plan;
        inputs_ = number_ports(root["inputs"]);
        outputs_ = number_ports(root["outputs"]);
        plan.places = number_places(root["routing"]["columns"]);
        read(root, plan);
        plan.routes = field<List<Route>>(root["routing"], "routes");
        plan.padded_axes = field<List<PaddedAxis>>(root["padding"], "axes");
        plan.is_quantised = root["report"]["operators_after"].contains("QuantizeLinear");
        for (Json& gear : root["gears"]) {
            require_intact(gear["masks"].is_null() == root["masking"].is_null(), "only a part of its plan has masks");
        }
        for (const Gear& gear : plan.gears) {
            for (const auto& [input, type] : gear.inputs) require_intact(!type.shape.has(-1), "a gear is not static");
            for (const auto& appended : gear.masks.appends) {
                const auto is_it = [&](const Carry& carry) { return carry.output == appended.first; };
                require_intact(plan.carry.any(is_it), "a gear appends to something that is not carried");
            }
        }
        complete_ports(plan, root["padding"]["values"]);
        return plan;
    }

    void require_format(Json& root) {
        const int64_t found = field<Count>(root, "format");
        require_form(found > 0);
        const char* way_out = "`graphgear export BUNDLE -o NEW` rewrites the bundle.";
        if (root["built_by"].is_string()) {
            way_out = "A build cannot be rewritten: run `graphgear build` again on its bundle.";
        }
        if (found > format) way_out = "Upgrade it.";
        require(found == format, GG_UNSUPPORTED, "the plan has format ", found, ", and the native runtime reads ",
                format, ". ", way_out);
    }

    Positions number_ports(Json& ports) {
        Positions positions;
        int64_t position = 0;
        for (Json& port : ports) {
            const auto name = field<std::string>(port, "name");
            require(!port["dtype"].is_null(), GG_UNSUPPORTED, "\"", name, "\" is a port of type ",
                    field<std::string>(port, "type"), left_out);
            positions.emplace(name, position++);
        }
        return positions;
    }

    Places number_places(Json& columns) {
        Places places;
        for (size_t column = 0; column < columns.size(); ++column) {
            for (Json& pair : columns[column]) {
                const Place place{as<Input>(pair[0]), as<int64_t>(pair[1]), places.size(), column};
                places.push_back(places_[{place.input, place.axis}] = place);
            }
        }
        return places;
    }

    // Where the model leaves a rank open, the gears have settled it.
    void complete_ports(Plan& plan, Json& fillers) {
        for (Port& port : plan.inputs) {
            port.dims.resize(plan.gears[0].inputs.at({{inputs_[port.name]}}).shape.size(), -1);
            if (fillers.contains(port.name)) port.filler = read_elements({&fillers[port.name]}, port.dtype, {});
        }
        for (Port& port : plan.outputs) {
            port.first_namesake.value = outputs_[port.name];
            if (port.dims.empty()) port.dims.resize(plan.gears[0].outputs.at(port.first_namesake).shape.size(), -1);
        }
    }

    [[noreturn]] void wrong_form() const {
        damaged("the plan's \"", key_, "\" is missing, out of range or of the wrong kind");
    }

    void require_form(bool is_right) const {
        if (!is_right) wrong_form();
    }

    // Null leaves the default.
    template <typename T>
    void read_unless_null(Json& json, T& into) {
        if (!json.is_null()) read(json, into);
    }

    template <typename T>
    T as(Json& json) {
        T value{};
        read_unless_null(json, value);
        return value;
    }

    template <typename T>
    T field(Json& json, const char* key) {
        key_ = key;
        return as<T>(json[key]);
    }

    // Containers.

    template <typename Struct, typename = decltype(Struct::field_names)>
    void read(Json& json, Struct& into) {
        static const auto& keys = *new List<std::string>(keys_in(Struct::field_names));  // It outlives each thread.
        require_form(json.is_structured());
        size_t position = 0;
        const auto read_next = [&](auto& member) {
            key_ = keys[position].c_str();
            read_unless_null(json.is_array() ? json[position] : json[key_], member);
            ++position;
        };
        std::apply([&](auto&... members) { (read_next(members), ...); }, into.fields());
    }

    template <typename T>
    void read(Json& json, List<T>& into) {
        require_form(json.is_array());
        for (Json& item : json) read_unless_null(item, into.emplace_back());
    }

    template <typename Key, typename T>
    void read(Json& json, Table<Key, T>& into) {
        require_form(json.is_object());
        for (const auto& [name, item] : json.items()) {
            Json key = std::is_same_v<Key, Slot> ? Json::parse(name, nullptr, false) : Json(name);
            read_unless_null(item, into[as<Key>(key)]);
        }
    }

    template <typename T>
    void read(Json& json, std::optional<T>& into) {
        into = as<T>(json);
    }

    // Numbers and names.

    void read(Json& json, bool& into) { json.get_to(into); }

    void read(Json& json, std::string& into) { json.get_to(into); }

    void read(Json& json, int64_t& into) {
        require_form(json.is_number_unsigned() ? json.get<uint64_t>() <= INT64_MAX : json.is_number_integer());
        json.get_to(into);
    }

    template <int64_t least>
    void read(Json& json, AtLeast<least>& into) {
        read(json, into.value);
        require_form(least <= into && into <= INT32_MAX);
    }

    // JSON has no infinities and no NaN, so those are texts.
    void read(Json& json, double& into) {
        into = json.is_string() ? std::strtod(as<std::string>(json).c_str(), nullptr) : json.get<double>();
    }

    void read(Json& json, gg_dtype& into) {
        const auto name = as<std::string>(json);
        require(dtype_named(name).has_value(), GG_UNSUPPORTED, "the plan has tensors of ",
                name == "object" ? "strings" : name, left_out);
        into = dtype_named(name).value();
    }

    void read(Json& json, Input& into) { into.value = inputs_.at(as<std::string>(json)); }

    void read(Json& json, Output& into) { into.value = outputs_.at(as<std::string>(json)); }

    void read(Json& json, Place& into) { into = places_.at({as<Input>(json[0]), as<int64_t>(json.at(1))}); }

    void read(Json& json, DeclaredShape& into) {
        for (Json& size : json) into.push_back(size.is_number_unsigned() ? as<int64_t>(size) : -1);
    }

    void read(Json& json, Formula& into, int depth = 0) {
        if (json.is_number()) return read(json, into.number);
        if (json.is_string()) return read(json, into.name);
        require_form(json.is_array() && json.size() == 3 && depth < max_formula_depth);
        read(json[0], into.name);
        read(json[1], into.operands.emplace_back(), depth + 1);
        read(json[2], into.operands.emplace_back(), depth + 1);
    }

    // Tensors.

    void read(Json& json, Tensor& into) {
        const auto type = as<Type>(json);
        if (json["values"].is_array()) {
            List<Json*> items;
            for (Json& item : json["values"]) items.push_back(&item);
            into = read_elements(items, type.dtype, type.shape);
        } else {
            const size_t bytes = bytes_of(type.dtype, type.shape);
            const std::string_view stored = weights_.substr(field<int64_t>(json, "offset"), bytes);
            require_intact(stored.size() == bytes, "a constant lies outside weights.bin");
            into = Tensor(type.dtype, type.shape, stored.data(), bytes);
        }
    }

    // Integers do not pass through a double, which would round the large ones.
    Tensor read_elements(const List<Json*>& items, gg_dtype dtype, const Shape& shape) {
        if (items.any([](Json* item) { return item->is_string() || item->is_number_float(); })) {
            return tensor_of(dtype, shape, items.map([&](Json* item) { return as<double>(*item); }));
        }
        const auto integer = [](Json* item) { return item->is_boolean() ? item->get<bool>() : item->get<int64_t>(); };
        return tensor_of(dtype, shape, items.map(integer));
    }

    std::string_view weights_;
    const char* key_ = "";  // The last that was read.
    Positions inputs_, outputs_;
    std::map<std::pair<int64_t, int64_t>, Place> places_;
};

}  // namespace

Plan read_plan(std::istream& file, std::string_view weights) {
    Json root = Json::parse(file, nullptr, false);
    require_intact(root.is_object(), "plan.json is truncated, or is no JSON object");
    return Reader(weights).read_plan(root);
}

}  // namespace gg
