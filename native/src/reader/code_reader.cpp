#include "code_reader.h"

#include <algorithm>

#include "fields.h"

namespace gg {
namespace {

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

Exit read_exit(const Json& json, size_t slots, size_t segments) {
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

}  // namespace

void CodeReader::read_files(const Json& root) {
    const std::vector<BlockPort> types = list_of(root["types"].items(), read_type);
    plan_.blocks = list_of(root["blocks"].items(), [&](const Json& json) { return read_block(json, types); });
    plan_.joined = list_of(root["joined"].items(), [&](const Json& json) { return read_joined(json, plan_.blocks); });
    for (const auto& [name, checksum] : root["checksums"].fields()) {
        plan_.checksums[inside_bundle(name)] = checksum.text();
    }
    plan_.built_by = root["built_by"].text();
    plan_.shared_binary = root["shared_binary"].flag();
    read_sections(root["sections"]);
}

size_t CodeReader::read_data(const Json& json) {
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

Step CodeReader::read_step(const Json& json, size_t slots) const {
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

Code CodeReader::read_code(const Json& json) {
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
void CodeReader::require_sound_calls(const Code& code) const {
    for (const Segment& segment : code.segments) {
        for (const Step& step : segment.steps) {
            for (const size_t section : step.sections) {
                require(!signatures_[section].has_calls, "a section calls another");
                require_section(section, step.inputs.size(), step.outputs.size());
            }
        }
    }
}

void CodeReader::read_sections(const Json& json) {
    section_count_ = json.items().size();
    for (const Json& section : json.items()) {
        plan_.sections.push_back(read_code(section));
        signatures_.push_back(signature_of(plan_.sections.back()));
    }
    for (const Code& section : plan_.sections) {
        require_sound_calls(section);
    }
}

Code CodeReader::read_gear_code(const Json& json, size_t parameters, size_t results) {
    Code code = read_code(json);
    require_signature(signature_of(code), parameters, results);
    require_sound_calls(code);
    return code;
}

void CodeReader::require_section(size_t number, size_t parameters, size_t results) const {
    require_signature(signatures_.at(number), parameters, results);
}

}  // namespace gg
