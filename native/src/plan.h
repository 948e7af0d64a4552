// The contents of plan.json, which docs/formats.md describes. Each name has been resolved to a position.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensor.h"

namespace gg {

// A position in `Plan::places`.
using Place = size_t;
using Places = std::vector<Place>;
// A number for each of `Plan::places`.
using Sizes = std::vector<int64_t>;
// A number for each of `Plan::size_names`. One that is not yet known is 0.
using RealSizes = std::vector<int64_t>;
// For each output, the axis on which its parts are joined.
using OutputAxes = std::vector<std::optional<size_t>>;

// In a declared shape.
constexpr int64_t varies = -1;

struct InputAxis {
    size_t input;
    std::optional<size_t> axis;  // None for the value of a switch.
};

// Formulas.

struct Formula {
    enum class Kind : uint8_t { number, size, add, multiply, divide, modulo, min, max };
    Kind kind = Kind::number;
    int64_t number = 0;  // Of a size, its position in `Plan::size_names`.
    std::vector<Formula> operands;
};

struct Comparison {
    Formula left;
    bool is_equality;  // Or else "<=".
    Formula right;
};

struct Requirement {
    std::vector<Comparison> any_of;
    std::string node;
    std::string message;
};

using Requirements = std::vector<Requirement>;

// Ports and blocks.

struct Data {
    gg_dtype dtype;
    Shape shape;
    size_t offset;  // In the file of weights, unless it has `values`.
    std::optional<Tensor> values;
};

struct Port {
    std::string name;
    gg_dtype dtype;
    Shape dims;
    std::optional<size_t> default_value;  // A position in `Plan::constants`.
    Places places;                        // Of an input, one for each axis.
    size_t first_namesake = 0;            // Of an output. A model may list one twice, and the plan speaks of the first.
    std::optional<Tensor> filler;         // What pads an input, if not zeros.
};

struct BlockPort {
    std::string name;
    std::optional<gg_dtype> dtype;  // None if the plan does not know it.
    std::optional<Shape> shape;     // A size may be `varies`.
};

struct FilePort {
    size_t port;  // A position among the block's inputs, or among its outputs.
    std::string name;
    gg_dtype dtype;
    Shape shape;  // In the order of the layout.
    bool is_nhwc;
    std::optional<double> scale = std::nullopt;  // The block has integers, and the port the numbers they stand for.
    int64_t zero_point = 0;
};

struct FilePorts {
    std::vector<FilePort> inputs;
    std::vector<FilePort> outputs;
};

struct Block {
    std::string file;
    std::vector<BlockPort> inputs;
    std::vector<BlockPort> outputs;
    bool host;
    bool light;
    std::optional<FilePorts> file_ports;
};

struct JoinedBlock {
    size_t block;
    std::string switch_name;
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
};

struct Joined {
    std::string file;
    std::vector<JoinedBlock> branches;
    bool branches_read_weights;
};

// Code.

using Slot = size_t;
using Slots = std::vector<Slot>;

enum class Op : uint8_t {
    run,
    call,
    choose,
    continues,
    increment,
    stack,
    mapped_item,
    fail,
    sequence_empty,
    sequence_construct,
    sequence_insert,
    sequence_erase,
    sequence_at,
    sequence_length,
    split_to_sequence,
    concat_from_sequence,
    optional,
    optional_has_element,
    optional_get_element,
};

struct Selector {
    Slot slot;
    int64_t gears;
};

// Each op uses only its own fields.
struct Step {
    Op op = Op::run;
    Slots inputs;
    Slots outputs;
    size_t block = 0;
    std::vector<size_t> sections;
    std::vector<Selector> selectors;
    std::string name;  // Of the inner size, the loop or the node.
    std::string message;
    std::vector<int64_t> gears;
    int64_t axis = 0;
    bool reverse = false;
    bool keepdims = true;
    bool new_axis = false;
    gg_dtype dtype = GG_FLOAT32;
    Shape shape;
};

struct Exit {
    enum class Kind : uint8_t { returns, jumps, branches };
    Kind kind = Kind::returns;
    Slots values;
    Slot condition = 0;
    size_t target = 0;  // Of a branch, where it goes if true.
    size_t if_false = 0;
};

struct Segment {
    Slots parameters;
    std::vector<Step> steps;
    Exit exit;
};

struct Code {
    size_t slot_count;  // The last slot is not the plan's. It is an empty optional, and stands for absent inputs.
    std::vector<std::pair<Slot, size_t>> constants;  // Each with a position in `Plan::constants`.
    std::vector<Segment> segments;
};

// Masks and tiles. A `size` is a position in `Plan::size_names`.

struct InnerSize {
    size_t size;
    std::vector<int64_t> gears;
};

struct GearMasks {
    std::vector<std::vector<std::optional<Formula>>> outputs;  // Empty for an output that stays whole.
    Requirements requirements;
    OutputAxes appends;
    std::vector<InnerSize> inner;
    Requirements inner_requirements;
};

struct TiledAxis {
    size_t size;
    int64_t gear;
    int64_t stride;
    int64_t up_to;
};

struct Following {
    size_t axis;
    int64_t times;
    int64_t over;
};

struct StoredTensor {
    gg_dtype dtype;
    std::vector<Formula> shape;
    std::vector<std::optional<Following>> follows;  // By tiled axis.
    std::optional<size_t> input;
    std::optional<Tensor> initial;
};

struct Overlap {
    int64_t before;
    int64_t after;
};

struct Stage {
    size_t section;
    std::vector<size_t> inputs;
    std::vector<Shape> buffers;
    std::vector<size_t> outputs;
    std::vector<std::optional<Overlap>> overlaps;  // By tiled axis.
};

struct Tiling {
    std::vector<TiledAxis> axes;
    std::vector<size_t> sizes;
    std::vector<StoredTensor> tensors;
    std::vector<Stage> stages;
    std::vector<size_t> outputs;
    Requirements requirements;
    std::optional<Stage> prelude;
    std::vector<InnerSize> inner;
    Requirements inner_requirements;
    std::vector<Stage> untiled;
};

// Gears and routes.

struct Gear {
    std::vector<Shape> inputs;   // Empty in the fallback.
    std::vector<Shape> outputs;  // A size may be `varies`, and a shape that is not known is empty.
    Code code;
    std::optional<GearMasks> masks;
    std::vector<int64_t> switches;     // The values at `Plan::switches`.
    std::vector<size_t> placeholders;  // Outputs.
    std::optional<Tiling> tiling;
};

struct Route {
    size_t gear;
    Sizes least;
    Sizes most;
};

// Where a request is cut into parts, and where the parts' outputs are joined.
struct Seams {
    Places places;
    OutputAxes output_axes;
    int64_t up_to;
};

struct Crop {
    size_t output;
    size_t axis;
    int64_t scale;
    int64_t offset;
    int64_t divisor;
};

struct PaddedAxis {
    Places places;
    std::vector<Crop> crops;
    std::optional<Seams> splitting;
};

struct MaskedDimension {
    Places places;
    std::optional<Seams> splitting;
};

struct DerivedSize {
    Places places;
    Formula size;
};

struct Masking {
    std::vector<MaskedDimension> dimensions;
    std::vector<DerivedSize> derived;
};

// States.

struct Carry {
    size_t output;
    size_t input;
    bool in_float16;
    std::optional<size_t> cache_axis;
};

struct Turn {
    std::vector<int64_t> first;
    std::vector<int64_t> later;
};

struct Causal {
    Places places;
    Places totals;
    Places pasts;
    OutputAxes output_axes;
    std::vector<Turn> turns;
    std::vector<size_t> unpadded;  // Inputs.
};

struct Plan {
    std::vector<Port> inputs;
    std::vector<Port> outputs;
    std::vector<InputAxis> places;  // Every axis of every input, and then each switch.
    Places switches;
    std::vector<std::string> size_names;  // The masked dimensions, and then the inner sizes.
    std::vector<Places> dimensions;       // The source's free dimensions.
    std::vector<Gear> gears;
    std::optional<Gear> fallback;
    std::vector<Route> routes;
    std::vector<PaddedAxis> padded_axes;
    std::optional<Masking> masking;
    std::vector<Seams> row_by_row;
    std::vector<Carry> carry;
    std::optional<Causal> causal;
    std::vector<Block> blocks;
    std::vector<Joined> joined;
    std::vector<Code> sections;
    std::vector<Data> constants;
    size_t weights_bytes = 0;
    std::map<std::string, std::string> checksums;
    std::string built_by;  // Empty in a bundle.
    bool shared_binary = false;
    bool is_quantised = false;
};

// Reads and checks the text of a plan. It needs no file and no onnxruntime, and throws only `Error` and `bad_alloc`.
Plan read_plan(std::string_view json);

}  // namespace gg
