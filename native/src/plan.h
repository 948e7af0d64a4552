// The contents of plan.json, field for field. docs/formats.md says what each means.
#pragma once

#include <string_view>
#include <tuple>

#include "elements.h"

// The members that the reader fills: from an object by name, less a final underscore, or from an array in order.
#define GG_FIELDS(...)                                       \
    static constexpr const char* field_names = #__VA_ARGS__; \
    auto fields() { return std::tie(__VA_ARGS__); }

namespace gg {

// The reader holds it below 2^31, so the product of two cannot overflow.
template <int64_t least>
struct AtLeast {
    int64_t value = least;
    operator int64_t() const { return value; }
};
using Count = AtLeast<0>;
using Positive = AtLeast<1>;

// Names of the model's ports, as their positions.
struct Input : Count {};
struct Output : Count {};

struct Place {
    Input input;
    int64_t axis = 0;   // -1 stands for the value of a switch.
    size_t number = 0;  // Its position in `Plan::places`.
    size_t column = 0;  // Its position in a route.
    bool operator==(const Place& other) const { return number == other.number; }
};

using Places = List<Place>;
using Switches = Table<Input, int64_t>;
using OutputAxes = Table<Output, Count>;

// A number, the name of a size, or the name of an operation with its two operands.
struct Formula {
    int64_t number = 0;
    std::optional<std::string> name;
    List<Formula> operands;
};

struct Comparison {
    Formula left, right;
    std::string relation;
    GG_FIELDS(left, relation, right)
};

struct Requirement {
    List<Comparison> any_of;
    std::string node, message;
    GG_FIELDS(any_of, node, message)
};

// Ports and blocks.

// A size that varies is -1.
struct DeclaredShape : Shape {};

struct Type {
    gg_dtype dtype = GG_FLOAT32;
    DeclaredShape shape;
    GG_FIELDS(dtype, shape)
};

struct Port {
    std::string name;
    gg_dtype dtype = GG_FLOAT32;
    DeclaredShape dims;
    std::optional<Tensor> default_;
    GG_FIELDS(name, dtype, dims, default_)

    std::optional<Tensor> filler;  // An input's entry in `padding.values`.
    Output first_namesake;         // A model may list an output twice, and the plan speaks of the first.
};

struct FilePort {
    std::string name, layout;
    gg_dtype dtype = GG_FLOAT32;
    Shape shape;
    std::optional<double> scale;
    double zero_point = 0;
    GG_FIELDS(name, layout, dtype, shape, scale, zero_point)
};

struct FilePorts {
    List<FilePort> inputs, outputs;
    GG_FIELDS(inputs, outputs)
};

struct Block {
    std::string file;
    List<std::string> inputs, outputs;
    List<Count> input_types, output_types;
    bool host = false, light = false;
    FilePorts file_ports;
    GG_FIELDS(file, inputs, outputs, input_types, output_types, host, light, file_ports)
};

struct Branch {
    Count block;
    std::string switch_;
    List<std::string> inputs, outputs;
    GG_FIELDS(block, switch_, inputs, outputs)
};

struct Joined {
    std::string file;
    List<Branch> branches;
    bool branches_read_weights = false;
    GG_FIELDS(file, branches, branches_read_weights)
};

// Code.

using Slot = Count;

struct Selector {
    Slot slot;
    Positive gears;
    GG_FIELDS(slot, gears)
};

// Each op has only its own fields.
struct Step {
    std::string op, name, node, message;
    List<std::optional<Slot>> inputs;
    List<Slot> outputs;
    Count block;
    List<Count> sections;
    List<Selector> selectors;
    Shape gears, shape;
    gg_dtype dtype = GG_FLOAT32;
    int64_t axis = 0;
    bool reverse = false, keepdims = true, new_axis = false;
    GG_FIELDS(op, name, node, message, inputs, outputs, block, sections, selectors, gears, shape, dtype, axis, reverse,
              keepdims, new_axis)
};

struct Exit {
    std::string kind;
    List<std::optional<Slot>> values;
    Slot condition;
    Count target, if_true, if_false;
    GG_FIELDS(kind, values, condition, target, if_true, if_false)
};

struct Segment {
    List<Slot> parameters;
    List<Step> steps;
    Exit exit;
    GG_FIELDS(parameters, steps, exit)
};

struct Code {
    List<Count> slots;
    Table<Slot, Tensor> constants;
    List<Segment> segments;
    GG_FIELDS(slots, constants, segments)
};

// Gears, with their masks and tiles.

struct InnerSize {
    std::string name;
    Shape gears;
    GG_FIELDS(name, gears)
};

struct Masks {
    Table<Output, List<std::optional<Formula>>> outputs;
    OutputAxes appends;
    List<InnerSize> inner;
    List<Requirement> requirements, inner_requirements;
    GG_FIELDS(outputs, appends, inner, requirements, inner_requirements)
};

struct TiledAxis {
    std::string name;
    Positive gear, stride;
    Count up_to;
    GG_FIELDS(name, gear, stride, up_to)
};

struct Following {
    Count axis;
    Positive times, over;
    GG_FIELDS(axis, times, over)
};

struct StoredTensor {
    gg_dtype dtype = GG_FLOAT32;
    List<Formula> shape;
    Table<std::string, Following> follows;
    std::optional<Input> input;
    std::optional<double> initial;
    GG_FIELDS(dtype, shape, follows, input, initial)
};

struct Overlap {
    Count before, after;
    GG_FIELDS(before, after)
};

struct Stage {
    Count section;
    List<Count> inputs, outputs;
    List<Shape> buffers;
    Table<std::string, Overlap> overlaps;
    GG_FIELDS(section, inputs, outputs, buffers, overlaps)
};

struct Tiling {
    List<TiledAxis> axes;
    List<std::string> sizes;
    List<StoredTensor> tensors;
    List<Count> outputs;
    std::optional<Stage> prelude;
    List<Stage> stages, untiled;
    List<InnerSize> inner;
    List<Requirement> requirements, inner_requirements;
    GG_FIELDS(axes, sizes, tensors, outputs, prelude, stages, untiled, inner, requirements, inner_requirements)
};

struct Gear {
    Table<Input, Type> inputs;
    Table<Output, Type> outputs;
    Code code;
    Masks masks;
    Tiling tiling;
    Switches switches;
    List<Output> placeholders;
    GG_FIELDS(inputs, outputs, code, masks, tiling, switches, placeholders)
};

// Which gear serves which request.

struct Route {
    Count gear;
    List<int64_t> least, most;
    GG_FIELDS(gear, least, most)

    Places unlimited;  // Where tiles lift the limit of `most`.
};

// Where a request is cut into parts, and where the parts' outputs are joined.
struct Seams {
    Places places;
    OutputAxes output_axes;
    int64_t up_to = 0;
    GG_FIELDS(places, output_axes, up_to)
};

struct Dimension {
    std::string name;
    Places places;
    std::optional<Seams> splitting;
    GG_FIELDS(name, places, splitting)
};

struct DerivedSize {
    Places places;
    Formula size;
    GG_FIELDS(places, size)
};

struct Masking {
    std::optional<std::string> sizes_input;
    List<Dimension> dimensions;
    List<DerivedSize> derived;
    GG_FIELDS(sizes_input, dimensions, derived)
};

struct Crop {
    Output output;
    Count axis;
    int64_t scale = 1, offset = 0, divisor = 1;
    GG_FIELDS(output, axis, scale, offset, divisor)
};

struct PaddedAxis {
    Places places;
    List<Crop> crops;
    bool splits = false;
    GG_FIELDS(places, crops, splits)
};

// States.

struct Carry {
    Output output;
    Input input;
    std::optional<gg_dtype> dtype;
    std::optional<Count> cache_axis;
    GG_FIELDS(output, input, dtype, cache_axis)
};

struct Turn {
    Switches first, later;
    GG_FIELDS(first, later)
};

struct Causal {
    Places places, totals, pasts;
    OutputAxes output_axes;
    List<Turn> turns;
    List<Input> unpadded;
    GG_FIELDS(places, totals, pasts, output_axes, turns, unpadded)
};

struct Plan {
    List<Port> inputs, outputs;
    List<Gear> gears;
    std::optional<Gear> fallback;
    List<Dimension> dimensions;  // The source model's free ones, whether or not they are masked.
    Masking masking;
    List<Seams> row_by_row;
    List<Carry> carry;
    Causal causal;
    List<Block> blocks;
    List<Type> types;
    List<Joined> joined;
    List<Code> sections;
    Table<std::string, std::string> checksums;
    std::string built_by;
    bool shared_binary = false;
    GG_FIELDS(inputs, outputs, gears, fallback, dimensions, masking, row_by_row, carry, causal, blocks, types, joined,
              sections, checksums, built_by, shared_binary)

    // These are from `routing`, `padding` and `report`.
    Places places;
    List<Route> routes;
    List<PaddedAxis> padded_axes;
    bool is_quantised = false;
};

// Its constants are views of `weights`.
Plan read_plan(std::istream& file, std::string_view weights);

}  // namespace gg
