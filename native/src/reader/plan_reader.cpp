// Reading a plan. Each position is checked as it is read, so that the rest of the library may index by it.
#include <algorithm>
#include <set>

#include "code_reader.h"
#include "fields.h"

namespace gg {
namespace {

constexpr int64_t format = 3;
// These bound the stack, and the tables that have a column for each output or tiled axis.
constexpr int max_formula_depth = 1000;
constexpr size_t max_stages = 1024;
constexpr size_t max_axes = 1024;
constexpr int64_t max_split_padded = 1 << 16;

void require_format(const Json& root) {
    const int64_t found = root["format"].at_least(1);
    if (found > format) {
        fail(GG_UNSUPPORTED, "the plan has format ", found, ", and this library reads ", format, ". Upgrade it.");
    }
    if (found < format) {
        fail(GG_UNSUPPORTED, "the plan has format ", found, ", and the native runtime reads ", format, ". ",
             root["built_by"] ? "A build cannot be rewritten: run `graphgear build` again on its bundle."
                              : "`graphgear export BUNDLE -o NEW` rewrites the bundle.");
    }
}

// Each stage must read only what is there by then. So a stage can be run on demand without a cycle.
void require_order(const Tiling& tiling, const std::vector<Stage>& stages) {
    std::vector<bool> is_stored;
    for (const StoredTensor& tensor : tiling.tensors) {
        is_stored.push_back(tensor.input.has_value());
    }
    const auto pass = [&](const Stage& stage) {
        const std::set<size_t> written(stage.outputs.begin(), stage.outputs.end());
        for (const size_t number : stage.inputs) {
            const bool is_total = tiling.tensors[number].initial && written.count(number) != 0;
            require(is_stored[number] || is_total, "a stage reads a tensor that no earlier stage has written");
        }
        for (const size_t number : written) {
            require(!is_stored[number], "a stage writes a tensor a second time");
            is_stored[number] = true;
        }
    };
    if (tiling.prelude) {
        pass(*tiling.prelude);
    }
    std::for_each(stages.begin(), stages.end(), pass);
    for (const size_t number : tiling.outputs) {
        require(is_stored[number], "no stage writes one of the outputs");
    }
}

class Reader {
public:
    // Each part needs those before it.
    Plan read(const Json& root) {
        require_format(root);
        plan_.weights_bytes = root["weights_bytes"].index(SIZE_MAX);
        const std::vector<Json> gears = root["gears"].items(1);
        read_ports(root, gears[0]);
        code_.read_files(root);
        plan_.is_quantised = static_cast<bool>(root["report"]["operators_after"]["QuantizeLinear"]);
        read_carry(root["carry"]);
        read_masking(root["masking"]);
        for (const Json& gear : gears) {
            plan_.gears.push_back(read_gear(gear));
        }
        if (const Json fallback = root["fallback"]) {
            plan_.fallback.emplace().code =
                code_.read_gear_code(fallback["code"], plan_.inputs.size(), plan_.outputs.size());
        }
        read_routes(root["routing"]);
        read_padding(root["padding"]);
        read_causal(root["causal"]);
        for (const Json& batch : root["row_by_row"].items()) {
            plan_.row_by_row.push_back(read_seams(batch, read_places(batch["places"], 1)));
        }
        for (const Json& dimension : root["dimensions"].items()) {
            plan_.dimensions.push_back(read_places(dimension["places"]));
        }
        return std::move(plan_);
    }

private:
    // Ports and places.

    Port read_port(const Json& json) {
        const std::string name = json["name"].text();
        if (!json["dtype"]) {
            unsupported("\"", name, "\" is a port of type ", json["type"].text());
        }
        Port port{name, read_dtype(json["dtype"]), declared_shape(json["dims"]), std::nullopt, {}, 0, std::nullopt};
        if (json["default"]) {
            port.default_value = code_.read_data(json["default"]);
            require(plan_.constants[*port.default_value].dtype == port.dtype, "a default has the wrong type");
        }
        return port;
    }

    void read_ports(const Json& root, const Json& first_gear) {
        for (const Json& json : root["inputs"].items()) {
            Port port = read_port(json);
            require(!inputs_.has(port.name), "two inputs have the same name");
            const size_t rank = first_gear["inputs"][port.name.c_str()]["shape"].items(0, max_rank).size();
            port.dims.resize(rank, varies);
            for (size_t axis = 0; axis < rank; ++axis) {
                port.places.push_back(plan_.places.size());
                plan_.places.push_back({plan_.inputs.size(), axis});
            }
            inputs_.add(port.name);
            plan_.inputs.push_back(std::move(port));
        }
        for (const Json& json : root["outputs"].items()) {
            Port& port = plan_.outputs.emplace_back(read_port(json));
            if (!json["dims"]) {
                port.dims.resize(first_gear["outputs"][port.name.c_str()]["shape"].items(0, max_rank).size(), varies);
            }
            outputs_.add(port.name);
            port.first_namesake = outputs_[port.name];
        }
        for (const auto& [name, value] : first_gear["switches"].fields()) {
            switches_.add(name);
            plan_.switches.push_back(plan_.places.size());
            plan_.places.push_back({inputs_[name], std::nullopt});
        }
    }

    Place read_place(const Json& json, bool may_be_switch) const {
        const std::vector<Json> pair = json.items(2, 2);
        if (may_be_switch && pair[1].integer() == -1) {
            return plan_.switches[switches_[pair[0].text()]];
        }
        const Places& places = plan_.inputs[inputs_[pair[0].text()]].places;
        return places[pair[1].index(places.size())];
    }

    Places read_places(const Json& json, size_t least = 0) const {
        return list_of(json.items(least), [&](const Json& place) { return read_place(place, false); });
    }

    std::vector<int64_t> read_switches(const Json& json) const {
        // The fields come sorted by name, as the first gear's did.
        std::vector<int64_t> values;
        for (const auto& [name, value] : json.fields()) {
            json.require(switches_[name] == values.size());
            values.push_back(value.integer());
        }
        json.require(values.size() == plan_.switches.size());
        return values;
    }

    OutputAxes read_output_axes(const Json& json) const {
        OutputAxes axes(plan_.outputs.size());
        for (const auto& [name, axis] : json.fields()) {
            axes[outputs_[name]] = axis.index(max_rank);
        }
        return axes;
    }

    Seams read_seams(const Json& json, const Places& places) const {
        Seams seams{places, read_output_axes(json["output_axes"]), json["up_to"].at_least(0)};
        for (const Port& port : plan_.outputs) {
            require(seams.output_axes[outputs_[port.name]].has_value(), "a split does not match the plan's outputs");
        }
        return seams;
    }

    // Masks.

    Formula read_formula(const Json& json, int depth = 0) const {
        using Kind = Formula::Kind;
        static const std::map<std::string, Kind> operations{{"+", Kind::add},     {"*", Kind::multiply},
                                                            {"//", Kind::divide}, {"%", Kind::modulo},
                                                            {"min", Kind::min},   {"max", Kind::max}};
        if (json.is_text()) {
            return {Kind::size, static_cast<int64_t>(sizes_[json.text()]), {}};
        }
        if (json.is_int64()) {
            return {Kind::number, json.integer(), {}};
        }
        require(depth < max_formula_depth, "a formula is nested too deeply");
        const std::vector<Json> parts = json.items(3, 3);
        const auto operation = operations.find(parts[0].text());
        json.require(operation != operations.end());
        Formula formula{operation->second, 0, {}};
        formula.operands.push_back(read_formula(parts[1], depth + 1));
        formula.operands.push_back(read_formula(parts[2], depth + 1));
        return formula;
    }

    Requirements read_requirements(const Json& json) const {
        const auto read_comparison = [&](const Json& comparison) {
            const std::vector<Json> parts = comparison.items(3, 3);
            comparison.require(parts[1].text() == "==" || parts[1].text() == "<=");
            return Comparison{read_formula(parts[0]), parts[1].text() == "==", read_formula(parts[2])};
        };
        return list_of(json.items(), [&](const Json& each) {
            return Requirement{list_of(each["any_of"].items(), read_comparison), each["node"].text(),
                               each["message"].text()};
        });
    }

    void add_size(const std::string& name) {
        sizes_.add(name);
        plan_.size_names.push_back(name);
    }

    std::vector<InnerSize> read_inner(const Json& json) {
        return list_of(json.items(), [&](const Json& inner) {
            const std::string name = inner["name"].text();
            if (!sizes_.has(name)) {
                add_size(name);
            }
            return InnerSize{sizes_[name], counts(inner["gears"].items())};
        });
    }

    void read_masking(const Json& json) {
        if (!json) {
            return;
        }
        Masking& masking = plan_.masking.emplace();
        for (const Json& each : json["dimensions"].items()) {
            add_size(each["name"].text());
            MaskedDimension& dimension = masking.dimensions.emplace_back();
            dimension.places = read_places(each["places"], 1);
            if (each["splitting"]) {
                dimension.splitting = read_seams(each["splitting"], dimension.places);
            }
        }
        for (const Json& each : json["derived"].items()) {
            masking.derived.push_back({read_places(each["places"], 1), read_formula(each["size"])});
        }
    }

    GearMasks read_masks(const Json& json) {
        GearMasks masks;
        masks.inner = read_inner(json["inner"]);
        masks.requirements = read_requirements(json["requirements"]);
        masks.inner_requirements = read_requirements(json["inner_requirements"]);
        masks.outputs.resize(plan_.outputs.size());
        for (size_t output = 0; output < plan_.outputs.size(); ++output) {
            masks.outputs[output] =
                list_of(json["outputs"][plan_.outputs[output].name.c_str()].items(0, max_rank),
                        [&](const Json& size) { return size ? std::optional(read_formula(size)) : std::nullopt; });
        }
        masks.appends = read_output_axes(json["appends"]);
        OutputAxes others = masks.appends;
        for (const Carry& carry : plan_.carry) {
            if (others[carry.output] < plan_.inputs[carry.input].places.size()) {
                others[carry.output].reset();
            }
        }
        require(others == OutputAxes(others.size()), "a gear appends to something that is not carried");
        return masks;
    }

    // Tiles.

    StoredTensor read_stored(const Json& json, const Tiling& tiling, const Names& axes) const {
        StoredTensor tensor{read_dtype(json["dtype"]), {}, {}, std::nullopt, std::nullopt};
        tensor.shape = list_of(json["shape"].items(0, max_rank), [&](const Json& size) { return read_formula(size); });
        tensor.follows.resize(tiling.axes.size());
        for (const auto& [name, following] : json["follows"].fields()) {
            const std::vector<Json> parts = following.items(3, 3);
            const Following follows{parts[0].index(tensor.shape.size()), parts[1].at_least(1), parts[2].at_least(1)};
            following.require(multiply(tiling.axes[axes[name]].stride, follows.times) % follows.over == 0);
            tensor.follows[axes[name]] = follows;
        }
        if (json["input"]) {
            tensor.input = inputs_[json["input"].text()];
        }
        if (json["initial"]) {
            tensor.initial = from_real(tensor.dtype, json["initial"].real());
        }
        return tensor;
    }

    Stage read_stage(const Json& json, const Tiling& tiling, const Names& axes, size_t more_results) const {
        Stage stage;
        stage.section = json["section"].index(plan_.sections.size());
        stage.inputs = indices(json["inputs"].items(), tiling.tensors.size());
        stage.outputs = indices(json["outputs"].items(), tiling.tensors.size());
        stage.buffers = list_of(json["buffers"].items(stage.inputs.size(), stage.inputs.size()), static_shape);
        code_.require_section(stage.section, 1 + stage.inputs.size(), stage.outputs.size() + more_results);
        stage.overlaps.resize(tiling.axes.size());
        for (const auto& [name, overlap] : json["overlaps"].fields()) {
            const std::vector<int64_t> ends = counts(overlap.items(2, 2));
            const TiledAxis& axis = tiling.axes[axes[name]];
            overlap.require(add(add(ends[0], ends[1]), multiply(2, axis.stride)) - 1 <= axis.gear);
            stage.overlaps[axes[name]] = Overlap{ends[0], ends[1]};
        }
        return stage;
    }

    Tiling read_tiling(const Json& json) {
        Tiling tiling;
        tiling.inner = read_inner(json["inner"]);
        Names axes("tiled axis");
        for (const Json& axis : json["axes"].items(1, max_rank)) {
            axes.add(axis["name"].text());
            tiling.axes.push_back({sizes_[axis["name"].text()], axis["gear"].at_least(1), axis["stride"].at_least(1),
                                   axis["up_to"].at_least(0)});
        }
        tiling.sizes = list_of(json["sizes"].items(), [&](const Json& name) { return sizes_[name.text()]; });
        tiling.requirements = read_requirements(json["requirements"]);
        tiling.inner_requirements = read_requirements(json["inner_requirements"]);
        tiling.tensors =
            list_of(json["tensors"].items(), [&](const Json& each) { return read_stored(each, tiling, axes); });
        tiling.outputs =
            indices(json["outputs"].items(plan_.outputs.size(), plan_.outputs.size()), tiling.tensors.size());
        if (json["prelude"]) {
            tiling.prelude = read_stage(json["prelude"], tiling, axes, tiling.inner.size());
        }
        require(tiling.prelude || tiling.inner.empty(), "its tiles name a size that nothing gives");
        size_t inner_gears = 0;
        for (const InnerSize& inner : tiling.inner) {
            inner_gears += axes.has(plan_.size_names[inner.size]) ? inner.gears.size() : 0;
        }
        const auto read = [&](const Json& stage) { return read_stage(stage, tiling, axes, 0); };
        tiling.stages = list_of(json["stages"].items(0, max_stages), read);
        tiling.untiled = list_of(json["untiled"].items(inner_gears, std::min(inner_gears, max_stages)), read);
        require_order(tiling, tiling.stages);
        for (const Stage& stage : tiling.untiled) {
            require_order(tiling, {stage});
        }
        return tiling;
    }

    // Gears and routes.

    Gear read_gear(const Json& json) {
        Gear gear;
        for (const Port& port : plan_.inputs) {
            const Json buffer = json["inputs"][port.name.c_str()];
            gear.inputs.push_back(static_shape(buffer["shape"]));
            require(buffer["shape"] && gear.inputs.back().size() == port.places.size(),
                    "a gear does not match the plan's inputs");
        }
        for (const Port& port : plan_.outputs) {
            const Json buffer = json["outputs"][port.name.c_str()];
            require(static_cast<bool>(buffer), "a gear does not match the plan's outputs");
            gear.outputs.push_back(declared_shape(buffer["shape"]));
        }
        gear.switches = read_switches(json["switches"]);
        gear.placeholders =
            list_of(json["placeholders"].items(), [&](const Json& name) { return outputs_[name.text()]; });
        require(static_cast<bool>(json["masks"]) == plan_.masking.has_value(), "only some of its gears are masked");
        if (plan_.masking) {
            gear.masks = read_masks(json["masks"]);
        }
        if (json["tiling"]) {
            require(plan_.masking.has_value(), "it has tiles without masks");
            gear.tiling = read_tiling(json["tiling"]);
        }
        gear.code = code_.read_gear_code(json["code"], plan_.inputs.size() + (gear.masks ? 1 : 0),
                                         plan_.outputs.size() + (gear.masks ? gear.masks->inner.size() : 0));
        return gear;
    }

    void read_routes(const Json& json) {
        const std::vector<Json> columns = json["columns"].items();
        std::vector<size_t> column_of(plan_.places.size(), columns.size());
        for (size_t column = 0; column < columns.size(); ++column) {
            for (const Json& place : columns[column].items()) {
                column_of[read_place(place, true)] = column;
            }
        }
        for (const Json& row : json["routes"].items(plan_.gears.size(), plan_.gears.size())) {
            Route route{row["gear"].index(plan_.gears.size()), {}, {}};
            const Gear& gear = plan_.gears[route.gear];
            const std::vector<Json> least = row["least"].items(columns.size(), columns.size());
            const std::vector<Json> most = row["most"].items(columns.size(), columns.size());
            for (Place place = 0; place < plan_.places.size(); ++place) {
                const size_t column = column_of[place];
                require(column < columns.size(), "the columns of its routes do not match its inputs");
                const auto& [input, axis] = plan_.places[place];
                route.least.push_back(least[column].at_least(axis ? 0 : INT64_MIN));
                route.most.push_back(most[column].integer());
                const int64_t own = axis ? gear.inputs[input][*axis] : gear.switches[place - plan_.switches[0]];
                require(route.most.back() == own, "a route does not match its gear");
            }
            plan_.routes.push_back(std::move(route));
        }
    }

    void read_padding(const Json& json) {
        for (const Json& each : json["axes"].items(0, max_axes)) {
            PaddedAxis& axis = plan_.padded_axes.emplace_back();
            axis.places = read_places(each["places"], 1);
            Seams seams{axis.places, OutputAxes(plan_.outputs.size()), max_split_padded};
            for (const Json& crop : each["crops"].items()) {
                axis.crops.push_back({outputs_[crop["output"].text()], crop["axis"].index(max_rank),
                                      crop["scale"].integer(1), crop["offset"].integer(),
                                      crop["divisor"].at_least(1, 1)});
                seams.output_axes[axis.crops.back().output] = axis.crops.back().axis;
            }
            if (each["splits"].flag()) {
                axis.splitting = std::move(seams);
            }
        }
        for (const auto& [name, value] : json["values"].fields()) {
            if (inputs_.has(name)) {
                Port& port = plan_.inputs[inputs_[name]];
                port.filler = read_scalar(value, port.dtype);
            }
        }
    }

    // States.

    void read_carry(const Json& json) {
        std::set<size_t> fed;
        for (const Json& each : json.items()) {
            Carry carry{outputs_[each["output"].text()], inputs_[each["input"].text()], each["dtype"].is_text(),
                        std::nullopt};
            const Port& input = plan_.inputs[carry.input];
            require(fed.insert(carry.input).second, "an input is carried twice");
            each["dtype"].require(!carry.in_float16 ||
                                  (each["dtype"].text() == "float16" && input.dtype == GG_FLOAT32));
            if (each["cache_axis"]) {
                carry.cache_axis = each["cache_axis"].index(input.places.size());
            }
            plan_.carry.push_back(carry);
        }
    }

    void read_causal(const Json& json) {
        if (!json) {
            return;
        }
        plan_.causal = Causal{
            read_places(json["places"], 1),
            read_places(json["totals"]),
            read_places(json["pasts"]),
            read_output_axes(json["output_axes"]),
            list_of(json["turns"].items(),
                    [&](const Json& turn) {
                        return Turn{read_switches(turn["first"]), read_switches(turn["later"])};
                    }),
            list_of(json["unpadded"].items(), [&](const Json& name) { return inputs_[name.text()]; }),
        };
    }

    Plan plan_;
    CodeReader code_{plan_};
    Names inputs_{"input"};
    Names outputs_{"output"};
    Names switches_{"switch"};
    Names sizes_{"dimension or inner size"};
};

}  // namespace

Plan read_plan(std::string_view json) {
    try {
        return Reader().read(Json::parse(json));
    } catch (const Error& error) {
        if (error.status == GG_BAD_BUNDLE || error.status == GG_UNSUPPORTED) {
            throw;
        }
        damaged(error.what());  // A size or a number that is refused in a request is a fault in a plan.
    }
}

}  // namespace gg
