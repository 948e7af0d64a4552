#include "tiles.h"

#include <algorithm>
#include <cctype>

#include "errors.h"
#include "formulas.h"

namespace gg {
namespace {

constexpr int64_t max_tiles = 100000;
// Where the kept part of a last tile ends. An output may reach past the end of its input.
constexpr int64_t to_the_end = 1 << 30;
constexpr int64_t whole = INT64_MAX;

// It equals the size modulo the stride, so that each tile ends in the phase in which the request does.
int64_t tile_length(const TiledAxis& axis, int64_t size) {
    return size <= axis.gear ? size : axis.gear - modulo(axis.gear - size, axis.stride);
}

// From one tile's start to the next's. The last tile is nearer, as it ends where the request does.
int64_t tile_step(const TiledAxis& axis, const Overlap& overlap, int64_t length) {
    return std::max<int64_t>(subtract(length, overlap.before + overlap.after) / axis.stride, 1) * axis.stride;
}

int64_t ceil_divide(int64_t left, int64_t right) { return floor_divide(add(left, right - 1), right); }

bool is_batch(std::string name) {
    std::transform(name.begin(), name.end(), name.begin(),
                   [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); });
    return name.find("batch") != std::string::npos;
}

// As a slice does, it stops at the end of the tensor.
void clip(Shape& start, Shape& sizes, const Shape& bounds) {
    for (size_t axis = 0; axis < std::min(sizes.size(), bounds.size()); ++axis) {
        start[axis] = std::clamp<int64_t>(start[axis], 0, bounds[axis]);
        sizes[axis] = std::min(sizes[axis], bounds[axis] - start[axis]);
    }
}

}  // namespace

TiledRun::TiledRun(const Plan& plan, const Executor& executor, const Tiling& tiling, const Tensors& feeds,
                   RealSizes sizes)
    : plan_(plan),
      executor_(executor),
      tiling_(tiling),
      sizes_(std::move(sizes)),
      untiled_(tiling.axes.size()),
      makers_(tiling.tensors.size()),
      written_(tiling.tensors.size(), whole) {
    for (const StoredTensor& tensor : tiling.tensors) {
        arrays_.push_back(tensor.input ? std::optional(feeds.at(*tensor.input)) : std::nullopt);
    }
    for (const Stage& stage : tiling.stages) {
        stages_.push_back(&stage);
    }
    require_few_tiles();
    if (tiling.prelude) {
        run_prelude(*tiling.prelude);
    }
    choose_stages();
    for (const Stage* stage : stages_) {
        for (const size_t number : stage->outputs) {
            makers_[number] = progress_.size();
            written_[number] = -1;
        }
        progress_.push_back({0, lead_ ? tile_count(*stage, *lead_) : 1});
    }
}

Tensors TiledRun::outputs() {
    Tensors results;
    for (const size_t number : tiling_.outputs) {
        make(number, whole);
        results.push_back(array(number));
    }
    return results;
}

void TiledRun::pieces(const OnPiece& on_piece) {
    const std::vector<size_t>& numbers = tiling_.outputs;
    std::vector<size_t> axes;
    Shape lengths;
    for (const size_t number : numbers) {
        const std::optional<size_t> axis = axis_along_lead(number);
        if (!axis) {
            on_piece(outputs());
            return;
        }
        axes.push_back(*axis);
        lengths.push_back(shape_of(tiling_.tensors[number], untiled_)[*axis]);
    }
    for (Shape starts(numbers.size()); starts != lengths;) {
        for (size_t output = 0; output < numbers.size(); ++output) {
            make(numbers[output], add(starts[output], 1));
        }
        Tensors piece;
        for (size_t output = 0; output < numbers.size(); ++output) {
            const int64_t stop = std::min(written_[numbers[output]], lengths[output]);
            piece.push_back(span(array(numbers[output]), axes[output], starts[output], stop));
            starts[output] = stop;
        }
        on_piece(std::move(piece));
    }
}

// What is settled before the first tile.

void TiledRun::run_prelude(const Stage& prelude) {
    const Tensors results = run_tile(prelude, untiled_);
    size_t position = prelude.outputs.size();
    for (const InnerSize& inner : tiling_.inner) {
        sizes_[inner.size] = results.at(position++).integer();
        const auto is_this = [&](const TiledAxis& axis) { return axis.size == inner.size; };
        if (!inner.gears.empty() && std::none_of(tiling_.axes.begin(), tiling_.axes.end(), is_this)) {
            choose_gear(sizes_[inner.size], plan_.size_names[inner.size], inner.gears);
        }
    }
    require(tiling_.inner_requirements, sizes_, "this request");
    require_few_tiles();
    store(prelude, untiled_, results);
}

void TiledRun::choose_stages() {
    const auto is_a_batch = [&](size_t axis) { return is_batch(plan_.size_names[tiling_.axes[axis].size]); };
    RealSizes lengths = sizes_;
    for (size_t axis = 0; axis < tiling_.axes.size(); ++axis) {
        const TiledAxis& tiled = tiling_.axes[axis];
        lengths[tiled.size] = tile_length(tiled, sizes_[tiled.size]);
        if (sizes_[tiled.size] > tiled.gear && (!lead_ || (is_a_batch(*lead_) && !is_a_batch(axis)))) {
            lead_ = axis;
        }
    }
    if (lead_) {
        require(tiling_.requirements, lengths, "a tile of this request");
        require(tiling_.inner_requirements, lengths, "a tile of this request");
        return;
    }
    for (const InnerSize& inner : tiling_.inner) {
        const auto is_this = [&](const TiledAxis& axis) { return axis.size == inner.size; };
        if (!tiling_.untiled.empty() && std::any_of(tiling_.axes.begin(), tiling_.axes.end(), is_this)) {
            stages_ = {&tiling_.untiled.at(choose_gear(sizes_[inner.size], plan_.size_names[inner.size], inner.gears))};
            return;
        }
    }
}

void TiledRun::require_few_tiles() const {
    for (const TiledAxis& axis : tiling_.axes) {
        if (sizes_[axis.size] > axis.up_to) {
            fail(GG_NO_GEAR, "this request needs ", sizes_[axis.size], " for \"", plan_.size_names[axis.size],
                 "\", and tiles serve at most ", axis.up_to, ". Send a shorter request.");
        }
    }
    for (const Stage* stage : stages_) {
        int64_t count = 1;
        for (size_t axis = 0; axis < tiling_.axes.size(); ++axis) {
            count = multiply(count, tile_count(*stage, axis));
        }
        if (count > max_tiles) {
            fail(GG_NO_GEAR, "this request needs ", count, " tiles, and the limit is ", max_tiles,
                 ". Compile a larger gear, or send a smaller request.");
        }
    }
}

// Where the tiles lie.

int64_t TiledRun::tile_count(const Stage& stage, size_t axis) const {
    const TiledAxis& tiled = tiling_.axes[axis];
    const std::optional<Overlap>& overlap = stage.overlaps[axis];
    const int64_t size = sizes_[tiled.size];
    const int64_t length = tile_length(tiled, size);
    return overlap ? ceil_divide(subtract(size, length), tile_step(tiled, *overlap, length)) + 1 : 1;
}

std::optional<TiledRun::Span> TiledRun::span_of(const Stage& stage, size_t axis, int64_t number) const {
    const std::optional<Overlap>& overlap = stage.overlaps[axis];
    if (!overlap) {
        return std::nullopt;
    }
    const TiledAxis& tiled = tiling_.axes[axis];
    const int64_t length = tile_length(tiled, sizes_[tiled.size]);
    const int64_t last_start = subtract(sizes_[tiled.size], length);
    const int64_t step = tile_step(tiled, *overlap, length);
    const int64_t start = std::min(multiply(number, step), last_start);
    const int64_t to_next = std::min(step, last_start - start);
    return Span{length, start, start > 0 ? overlap->before : 0,
                to_next > 0 ? add(to_next, overlap->before) : to_the_end};
}

Shape TiledRun::shape_of(const StoredTensor& tensor, const Tile& tile) const {
    RealSizes lengths = sizes_;
    for (size_t axis = 0; axis < tile.size(); ++axis) {
        if (const std::optional<Span>& span = tile[axis]) {
            lengths[tiling_.axes[axis].size] = span->length;
        }
    }
    Shape shape;
    for (const Formula& size : tensor.shape) {
        shape.push_back(std::max<int64_t>(value_of(size, lengths), 0));
    }
    return shape;
}

// All of a tensor that lies under a tile.
TiledRun::Part TiledRun::read_part(const StoredTensor& tensor, const Tile& tile) const {
    Part part{Shape(tensor.shape.size()), shape_of(tensor, tile)};
    for (size_t axis = 0; axis < tile.size(); ++axis) {
        const std::optional<Following>& follows = tensor.follows[axis];
        if (const std::optional<Span>& span = tile[axis]; span && follows) {
            part.start[follows->axis] = multiply(span->start, follows->times) / follows->over;
        }
    }
    return part;
}

// Of that, the part that belongs to no other tile.
TiledRun::Part TiledRun::kept_part(const StoredTensor& tensor, const Tile& tile) const {
    Part part = read_part(tensor, tile);
    for (size_t axis = 0; axis < tile.size(); ++axis) {
        const std::optional<Following>& follows = tensor.follows[axis];
        if (const std::optional<Span>& span = tile[axis]; span && follows) {
            int64_t& size = part.sizes[follows->axis];
            const int64_t from = std::min(ceil_divide(multiply(span->kept_from, follows->times), follows->over), size);
            const int64_t to = std::min(ceil_divide(multiply(span->kept_to, follows->times), follows->over), size);
            part.start[follows->axis] = add(part.start[follows->axis], from);
            size = std::max<int64_t>(to - from, 0);
        }
    }
    return part;
}

std::optional<size_t> TiledRun::axis_along_lead(size_t number) const {
    const std::optional<Following> follows = lead_ ? tiling_.tensors[number].follows[*lead_] : std::nullopt;
    return follows ? std::optional(follows->axis) : std::nullopt;
}

// Running them.

// Runs a tensor's stage until the tensor is final up to this position along the lead.
void TiledRun::make(size_t number, int64_t stop) {
    const std::optional<size_t> maker = makers_[number];
    while (maker && written_[number] < stop) {
        const Stage& stage = *stages_[*maker];
        Progress& progress = progress_[*maker];
        run_band(stage, progress.bands_run);
        if (++progress.bands_run >= progress.bands) {
            for (const size_t output : stage.outputs) {
                written_[output] = whole;
            }
            drop_unneeded();
        }
    }
}

void TiledRun::run_band(const Stage& stage, int64_t band) {
    Tile tile = untiled_;
    if (lead_) {
        tile[*lead_] = span_of(stage, *lead_, band);
    }
    const Tile along_lead = tile;
    const auto end_of = [&](size_t number, const Part& part) {
        const std::optional<size_t> axis = axis_along_lead(number);
        return axis && lead_ && along_lead[*lead_] ? add(part.start[*axis], part.sizes[*axis]) : whole;
    };
    for (const size_t number : stage.inputs) {
        if (std::count(stage.outputs.begin(), stage.outputs.end(), number) == 0) {
            make(number, end_of(number, read_part(tiling_.tensors[number], along_lead)));
        }
    }
    // It counts through the tiles on the other axes, the last fastest, until the count has no place left for its carry.
    for (int64_t count = 0;; ++count) {
        int64_t rest = count;
        for (size_t axis = tile.size(); axis-- > 0;) {
            if (axis != lead_) {
                tile[axis] = span_of(stage, axis, rest % tile_count(stage, axis));
                rest /= tile_count(stage, axis);
            }
        }
        if (rest > 0) {
            break;
        }
        store(stage, tile, run_tile(stage, tile));
    }
    for (const size_t number : stage.outputs) {
        if (const int64_t end = end_of(number, kept_part(tiling_.tensors[number], along_lead)); end != whole) {
            written_[number] = end;
        }
    }
}

void TiledRun::drop_unneeded() {
    std::vector<size_t> needed = tiling_.outputs;
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
        if (progress_[stage].bands_run < progress_[stage].bands) {
            needed.insert(needed.end(), stages_[stage]->inputs.begin(), stages_[stage]->inputs.end());
            needed.insert(needed.end(), stages_[stage]->outputs.begin(), stages_[stage]->outputs.end());
        }
    }
    std::vector<std::optional<Tensor>> kept(arrays_.size());
    for (const size_t number : needed) {
        kept[number] = arrays_[number];
    }
    arrays_ = std::move(kept);
}

Tensors TiledRun::run_tile(const Stage& stage, const Tile& tile) {
    // Five rows, with a column for each size. One that the stage does not tile is one whole span.
    const size_t columns = tiling_.sizes.size();
    std::vector<int64_t> vector(5 * columns);
    for (size_t column = 0; column < columns; ++column) {
        const size_t size = tiling_.sizes[column];
        Span span{sizes_[size], 0, 0, to_the_end};
        for (size_t axis = 0; axis < tile.size(); ++axis) {
            span = tiling_.axes[axis].size == size ? tile[axis].value_or(span) : span;
        }
        size_t row = 0;
        for (const int64_t number : {span.length, span.start, span.kept_from, span.kept_to, sizes_[size]}) {
            vector[row++ * columns + column] = number;
        }
    }
    Tensors inputs{int64_vector(vector)};
    for (size_t input = 0; input < stage.inputs.size(); ++input) {
        const Tensor& stored = array(stage.inputs[input]);
        Part part = read_part(tiling_.tensors[stage.inputs[input]], tile);
        clip(part.start, part.sizes, stored.shape());
        if (part.sizes == stage.buffers[input]) {
            inputs.push_back(box(stored, part.start, part.sizes));
        } else {
            copy_box(stored, part.start, inputs.emplace_back(stored.dtype(), stage.buffers[input]), {}, part.sizes);
        }
    }
    return executor_.run(plan_.sections[stage.section], std::move(inputs));
}

void TiledRun::store(const Stage& stage, const Tile& tile, const Tensors& results) {
    for (size_t output = 0; output < stage.outputs.size(); ++output) {
        const StoredTensor& tensor = tiling_.tensors[stage.outputs[output]];
        Tensor& stored = array(stage.outputs[output]);
        Part kept = kept_part(tensor, tile);
        Shape in_tile = read_part(tensor, tile).start;
        std::transform(kept.start.begin(), kept.start.end(), in_tile.begin(), in_tile.begin(), subtract);
        clip(kept.start, kept.sizes, stored.shape());
        copy_box(results.at(output), in_tile, stored, kept.start, kept.sizes);
    }
}

Tensor& TiledRun::array(size_t number) {
    std::optional<Tensor>& stored = arrays_[number];
    if (!stored) {
        const StoredTensor& tensor = tiling_.tensors[number];
        const Shape shape = shape_of(tensor, untiled_);
        stored = tensor.initial ? filled(*tensor.initial, shape) : Tensor(tensor.dtype, shape);
    }
    return *stored;
}

}  // namespace gg
