// Reading a plan. Each position is checked as it is read, so that the rest of the library may index by it.
#include <algorithm>
#include <set>

#include "errors.h"
#include "json.h"
#include "plan.h"

namespace gg {
namespace {

constexpr int64_t format = 3;
// These bound the stack, and the tables that have a column for each output or tiled axis.
constexpr int max_formula_depth = 1000;
constexpr size_t max_stages = 1024;
constexpr size_t max_axes = 1024;
constexpr int64_t max_split_padded = 1 << 16;

struct OpForm {
    const char* name;
    Op op;
    size_t least_inputs;
    size_t most_inputs;
};

constexpr std::array<OpForm, 19> op_forms{{
    {"Run", Op::run, 0, SIZE_MAX},
    {"Call", Op::call, 0, SIZE_MAX},
    {"Choose", Op::choose, 1, 1},
    {"Continues", Op::continues, 3, 3},
    {"Increment", Op::increment, 1, 1},
    {"Stack", Op::stack, 1, 1},
    {"MappedItem", Op::mapped_item, 2, 2},
    {"Fail", Op::fail, 0, SIZE_MAX},
    {"SequenceEmpty", Op::sequence_empty, 0, 0},
    {"SequenceConstruct", Op::sequence_construct, 0, SIZE_MAX},
    {"SequenceInsert", Op::sequence_insert, 2, 3},
    {"SequenceErase", Op::sequence_erase, 1, 2},
    {"SequenceAt", Op::sequence_at, 2, 2},
    {"SequenceLength", Op::sequence_length, 1, 1},
    {"SplitToSequence", Op::split_to_sequence, 1, 2},
    {"ConcatFromSequence", Op::concat_from_sequence, 1, 1},
    {"Optional", Op::optional, 0, 1},
    {"OptionalHasElement", Op::optional_has_element, 0, 1},
    {"OptionalGetElement", Op::optional_get_element, 1, 1},
}};

void require(bool is_right, const char* fault) {
    if (!is_right) {
        damaged(fault);
    }
}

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

// The name of a port of a block, as onnxruntime is given it.
std::string read_name(const Json& json) {
    std::string name = json.text();
    json.require(name.find('\0') == std::string::npos);
    return name;
}

std::string inside_bundle(const std::string& name) {
    const std::string path = "/" + name + "/";
    for (const std::string& part : std::array<std::string, 5>{"/../", "/./", "//", "\\", {'\0'}}) {
        if (path.find(part) != std::string::npos) {
            damaged("its plan names \"", name.c_str(), "\", which is outside the bundle");
        }
    }
    return name;
}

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

// Blocks.

BlockPort read_type(const Json& json) {
    BlockPort type;
    if (json["dtype"]) {
        type.dtype = read_dtype(json["dtype"]);
    }
    if (json["shape"]) {
        type.shape = declared_shape(json["shape"]);
    }
    return type;
}

std::vector<FilePort> read_file_ports(const Json& json, const std::vector<BlockPort>& ports) {
    Names names("port of its block");
    for (const BlockPort& port : ports) {
        names.add(port.name);
    }
    return list_of(json.items(), [&](const Json& port) {
        const std::string name = port["name"].text();
        const Json layout = port["layout"];
        layout.require(!layout || layout.text() == "NHWC");
        FilePort read{names[name], name, read_dtype(port["dtype"]), static_shape(port["shape"]), layout.is_text()};
        if (port["scale"]) {
            read.scale = port["scale"].real();
            read.zero_point = port["zero_point"].integer();
        }
        return read;
    });
}

Block read_block(const Json& json, const std::vector<BlockPort>& types) {
    // What a dynamic block declares comes from the source model, and onnxruntime does not hold it to that.
    const bool has_sure_shapes = json["static"].flag(true) || json["file_ports"];
    const auto read_ports = [&](const Json& names, const Json& type_numbers) {
        const std::vector<std::string> named = list_of(names.items(), read_name);
        std::vector<BlockPort> ports;
        for (const size_t number : indices(type_numbers.items(named.size(), named.size()), types.size())) {
            const BlockPort& type = types[number];
            ports.push_back({named[ports.size()], type.dtype, has_sure_shapes ? type.shape : std::nullopt});
        }
        return ports;
    };
    Block block{inside_bundle(json["file"].text()),
                read_ports(json["inputs"], json["input_types"]),
                read_ports(json["outputs"], json["output_types"]),
                json["host"].flag(),
                json["light"].flag(),
                std::nullopt};
    if (const Json ports = json["file_ports"]) {
        block.file_ports = {read_file_ports(ports["inputs"], block.inputs),
                            read_file_ports(ports["outputs"], block.outputs)};
    }
    return block;
}

Joined read_joined(const Json& json, const std::vector<Block>& blocks) {
    const auto read_branch = [&](const Json& branch) {
        const size_t number = branch["block"].index(blocks.size());
        const size_t inputs = blocks[number].inputs.size();
        const size_t outputs = blocks[number].outputs.size();
        return JoinedBlock{number, read_name(branch["switch"]),
                           list_of(branch["inputs"].items(inputs, inputs), read_name),
                           list_of(branch["outputs"].items(outputs, outputs), read_name)};
    };
    return {inside_bundle(json["file"].text()), list_of(json["branches"].items(), read_branch),
            json["branches_read_weights"].flag()};
}

// What a piece of code takes and gives.
struct Signature {
    size_t parameters;
    std::optional<size_t> results;  // None if it never returns.
    bool has_calls;
};

Signature signature_of(const Code& code) {
    Signature signature{code.segments[0].parameters.size(), std::nullopt, false};
    for (const Segment& segment : code.segments) {
        for (const Step& step : segment.steps) {
            signature.has_calls = signature.has_calls || step.op == Op::call;
        }
        const Exit& exit = segment.exit;
        if (exit.kind == Exit::Kind::returns) {
            require(signature.results.value_or(exit.values.size()) == exit.values.size(), "a segment ends wrongly");
            signature.results = exit.values.size();
        } else if (exit.kind == Exit::Kind::jumps) {
            require(exit.values.size() == code.segments[exit.target].parameters.size(), "a segment ends wrongly");
        }
    }
    return signature;
}

void require_signature(const Signature& signature, size_t parameters, size_t results) {
    require(signature.parameters == parameters && signature.results.value_or(results) == results,
            "a gear's code or a section does not take and give what it is meant to");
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
        read_files(root);
        read_sections(root["sections"]);
        read_carry(root["carry"]);
        read_masking(root["masking"]);
        for (const Json& gear : gears) {
            plan_.gears.push_back(read_gear(gear));
        }
        if (const Json fallback = root["fallback"]) {
            plan_.fallback.emplace().code = read_gear_code(fallback["code"], plan_.inputs.size(), plan_.outputs.size());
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
        Port port{name, read_dtype(json["dtype"]), declared_shape(json["dims"]), std::nullopt, {}, std::nullopt};
        if (json["default"]) {
            port.default_value = read_data(json["default"]);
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
            plan_.outputs.push_back(read_port(json));
            outputs_.add(plan_.outputs.back().name);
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

    // Files and code.

    void read_files(const Json& root) {
        const std::vector<BlockPort> types = list_of(root["types"].items(), read_type);
        plan_.blocks = list_of(root["blocks"].items(), [&](const Json& json) { return read_block(json, types); });
        plan_.joined =
            list_of(root["joined"].items(), [&](const Json& json) { return read_joined(json, plan_.blocks); });
        for (const auto& [name, checksum] : root["checksums"].fields()) {
            plan_.checksums[inside_bundle(name)] = checksum.text();
        }
        plan_.built_by = root["built_by"].text();
        plan_.shared_binary = root["shared_binary"].flag();
        plan_.is_quantised = static_cast<bool>(root["report"]["operators_after"]["QuantizeLinear"]);
    }

    size_t read_data(const Json& json) {
        Data data{read_dtype(json["dtype"]), static_shape(json["shape"]), 0, std::nullopt};
        const size_t bytes = bytes_of(data.dtype, data.shape);
        if (json["values"]) {
            const size_t count = bytes / item_bytes(data.dtype);
            const Tensors elements = list_of(json["values"].items(count, count), [&](const Json& value) {
                return read_scalar(value, data.dtype).reshaped({1});
            });
            data.values = count == 0 ? Tensor(data.dtype, data.shape) : concatenate(elements, 0).reshaped(data.shape);
        } else {
            data.offset = json["offset"].index(SIZE_MAX);
            require(bytes <= plan_.weights_bytes && data.offset <= plan_.weights_bytes - bytes &&
                        data.offset % item_bytes(data.dtype) == 0,
                    "a constant lies outside weights.bin, or is not aligned");
        }
        plan_.constants.push_back(std::move(data));
        return plan_.constants.size() - 1;
    }

    Step read_step(const Json& json, size_t slots) const {
        const std::string name = json["op"].text();
        const auto* form =
            std::find_if(op_forms.begin(), op_forms.end(), [&](const OpForm& each) { return name == each.name; });
        json["op"].require(form != op_forms.end());
        Step step;
        step.op = form->op;
        step.inputs = list_of(json["inputs"].items(form->least_inputs, form->most_inputs),
                              [&](const Json& slot) { return slot ? slot.index(slots) : slots; });
        step.outputs = indices(json["outputs"].items(), slots);
        step.axis = json["axis"].integer();
        step.reverse = json["reverse"].flag();
        step.keepdims = json["keepdims"].flag(true);
        step.new_axis = json["new_axis"].flag();
        step.name = json[step.op == Op::fail ? "node" : "name"].text();
        step.message = json["message"].text();
        if (step.op == Op::run) {
            step.block = json["block"].index(plan_.blocks.size());
            const Block& block = plan_.blocks[step.block];
            require(step.inputs.size() == block.inputs.size() && step.outputs.size() == block.outputs.size(),
                    "a step does not match its block");
        } else if (step.op == Op::call) {
            int64_t choices = 1;
            for (const Json& selector : json["selectors"].items()) {
                step.selectors.push_back({selector["slot"].index(slots), selector["gears"].at_least(1)});
                choices = multiply(choices, step.selectors.back().gears);
            }
            step.sections = indices(json["sections"].items(), section_count_);
            json["sections"].require(static_cast<int64_t>(step.sections.size()) == choices);
        } else if (step.op != Op::fail) {
            json["outputs"].require(step.outputs.size() == 1);
        }
        if (step.op == Op::choose) {
            step.gears = counts(json["gears"].items(1));
        } else if (step.op == Op::stack) {
            step.dtype = read_dtype(json["dtype"]);
            step.shape = static_shape(json["shape"]);
        }
        return step;
    }

    static Exit read_exit(const Json& json, size_t slots, size_t segments) {
        const std::string kind = json["kind"].text();
        if (kind == "branch") {
            return {Exit::Kind::branches,
                    {},
                    json["condition"].index(slots),
                    json["if_true"].index(segments),
                    json["if_false"].index(segments)};
        }
        json["kind"].require(kind == "jump" || kind == "return");
        return {kind == "jump" ? Exit::Kind::jumps : Exit::Kind::returns, indices(json["values"].items(), slots), 0,
                json["target"].index(segments), 0};
    }

    Code read_code(const Json& json) {
        const size_t slots = json["slots"].items().size();
        Code code{slots + 1, {}, {}};
        for (const auto& [key, data] : json["constants"].fields()) {
            const bool is_number =
                !key.empty() && key.size() < 10 && key.find_first_not_of("0123456789") == std::string::npos;
            data.require(is_number && std::stoul(key) < slots);
            code.constants.emplace_back(std::stoul(key), read_data(data));
        }
        const std::vector<Json> segments = json["segments"].items(1);
        for (const Json& segment : segments) {
            code.segments.push_back(
                {indices(segment["parameters"].items(), slots),
                 list_of(segment["steps"].items(), [&](const Json& step) { return read_step(step, slots); }),
                 read_exit(segment["exit"], slots, segments.size())});
        }
        return code;
    }

    // A section that is called makes no call itself, which bounds the depth.
    void require_sound_calls(const Code& code) const {
        for (const Segment& segment : code.segments) {
            for (const Step& step : segment.steps) {
                for (const size_t section : step.sections) {
                    require(!signatures_[section].has_calls, "a section calls another");
                    require_signature(signatures_[section], step.inputs.size(), step.outputs.size());
                }
            }
        }
    }

    void read_sections(const Json& json) {
        section_count_ = json.items().size();
        for (const Json& section : json.items()) {
            plan_.sections.push_back(read_code(section));
            signatures_.push_back(signature_of(plan_.sections.back()));
        }
        for (const Code& section : plan_.sections) {
            require_sound_calls(section);
        }
    }

    Code read_gear_code(const Json& json, size_t parameters, size_t results) {
        Code code = read_code(json);
        require_signature(signature_of(code), parameters, results);
        require_sound_calls(code);
        return code;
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
        require_signature(signatures_[stage.section], 1 + stage.inputs.size(), stage.outputs.size() + more_results);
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
        gear.code = read_gear_code(json["code"], plan_.inputs.size() + (gear.masks ? 1 : 0),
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
    Names inputs_{"input"};
    Names outputs_{"output"};
    Names switches_{"switch"};
    Names sizes_{"dimension or inner size"};
    size_t section_count_ = 0;
    std::vector<Signature> signatures_;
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
