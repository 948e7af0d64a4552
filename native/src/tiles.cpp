#include "tiles.h"

#include <set>

#include "tile_geometry.h"

namespace gg {
namespace {

constexpr int64_t max_tiles = 100000;
constexpr size_t max_stages = 1024;  // It bounds the stack.
constexpr int64_t whole = INT64_MAX;

bool is_batch(std::string name) {
    for (char& letter : name) letter = std::tolower(static_cast<unsigned char>(letter));
    return name.find("batch") != std::string::npos;
}

class TiledRun {
public:
    // It runs the prelude, and throws if the request cannot be served.
    TiledRun(const Executor& executor, const Tiling& tiling, const Tensors& feeds, RealSizes sizes)
        : executor_(executor), tiling_(tiling), sizes_(std::move(sizes)) {
        for (size_t number = 0; number < tiling.tensors.size(); ++number) {
            if (const auto& input = tiling.tensors[number].input) arrays_.emplace(number, feeds[*input]);
        }
        require_within_limits();
        if (tiling.prelude) run_prelude(*tiling.prelude);
        choose_lead();
        if (lead_.empty() && !tiling.untiled.empty()) {
            add_pass(untiled_stage());
        } else {
            for (const Stage& stage : tiling.stages) add_pass(stage);
        }
        require_written(tiling.outputs);
    }

    Tensors outputs() {
        for (const size_t number : tiling_.outputs) make(number, whole);
        return tiling_.outputs.map([&](size_t number) { return array(number); });
    }

    void stream(const OnPiece& on_piece) {
        const List<Count>& numbers = tiling_.outputs;
        if (numbers.any([&](size_t number) { return !lead_axis(number); })) return on_piece(outputs());
        const auto length_of = [&](size_t number) { return array(number).shape()[lead_axis(number).value()]; };
        const Shape lengths = numbers.map(length_of);
        for (Shape starts(numbers.size()); starts != lengths;) {
            for (size_t output = 0; output < numbers.size(); ++output) make(numbers[output], starts[output] + 1);
            Tensors piece;
            for (size_t output = 0; output < numbers.size(); ++output) {
                const size_t number = numbers[output];
                const int64_t stop = std::min(final_up_to(number), lengths[output]);
                piece.push_back(slice(array(number), lead_axis(number).value(), starts[output], stop));
                starts[output] = stop;
            }
            on_piece(std::move(piece));
        }
    }

private:
    // What is settled before the first tile.

    bool is_tiled(const std::string& name) const {
        return tiling_.axes.any([&](const TiledAxis& axis) { return axis.name == name; });
    }

    // Sizes within these limits are counts, so the arithmetic on spans cannot overflow.
    void require_within_limits() const {
        for (const TiledAxis& axis : tiling_.axes) {
            const int64_t size = sizes_.get(axis.name).value_or(0);
            require(0 <= size && size <= axis.up_to, GG_NO_GEAR, "this request needs ", size, " for \"", axis.name,
                    "\", and tiles serve at most ", axis.up_to.value, ". Send a shorter request.");
        }
    }

    void run_prelude(const Stage& prelude) {
        const Tensors results = run_tile(prelude, {}, tiling_.inner.size());
        size_t position = prelude.outputs.size();
        for (const auto& [name, gears] : tiling_.inner) {
            sizes_[name] = integer_in(results[position++]);
            if (!gears.empty() && !is_tiled(name)) choose_gear(name, sizes_[name], gears);
        }
        require_met(tiling_.inner_requirements, sizes_);
        require_within_limits();
        store(prelude, {}, results);
    }

    void choose_lead() {
        RealSizes lengths = sizes_;
        for (const TiledAxis& axis : tiling_.axes) {
            const int64_t size = sizes_.at(axis.name);
            lengths[axis.name] = Layout(axis, {}, size).length;
            if (size > axis.gear && (lead_.empty() || (is_batch(lead_) && !is_batch(axis.name)))) lead_ = axis.name;
        }
        require_met(tiling_.requirements, lengths, "a tile of this request");
        require_met(tiling_.inner_requirements, lengths, "a tile of this request");
    }

    const Stage& untiled_stage() const {
        const InnerSize* inner = tiling_.inner.find([&](const InnerSize& each) { return is_tiled(each.name); });
        require_intact(inner != nullptr, "its plan has untiled stages, and no tiled inner size");
        return tiling_.untiled[choose_gear(inner->name, sizes_.at(inner->name), inner->gears)];
    }

    void add_pass(const Stage& stage) {
        Pass pass{&stage, {}};
        for (const TiledAxis& axis : tiling_.axes) {
            if (!stage.overlaps.has(axis.name)) continue;
            const Overlap& lost = stage.overlaps.at(axis.name);
            require_intact(lost.before + lost.after + 2 * axis.stride - 1 <= axis.gear, "its tiles overlap too much");
            const Layout layout(axis, lost, sizes_.at(axis.name));
            pass.layouts.insert(axis.name == lead_ ? pass.layouts.begin() : pass.layouts.end(), layout);
            pass.count = multiply(pass.count, layout.count);
        }
        require(pass.count <= max_tiles, GG_NO_GEAR, "this request needs ", pass.count, " tiles, and the limit is ",
                max_tiles, ". Compile a larger gear, or send a smaller request.");
        require_intact(passes_.size() < max_stages, "its plan has more than ", max_stages, " stages");
        for (const size_t number : stage.outputs) {
            require_intact(!arrays_.has(number) && !makers_.has(number), "a stored tensor is written twice");
            makers_[number] = passes_.size();
        }
        require_written(stage.inputs);
        passes_.push_back(pass);
    }

    void require_written(const List<Count>& numbers) const {
        for (const size_t number : numbers) {
            require_intact(arrays_.has(number) || makers_.has(number), "a stored tensor is read before it is written");
        }
    }

    // Running the tiles. A `number` is that of a stored tensor.

    std::optional<size_t> lead_axis(size_t number) const {
        const auto& follows = tiling_.tensors[number].follows;
        return follows.has(lead_) ? std::optional<size_t>(follows.at(lead_).axis) : std::nullopt;
    }

    // How far along the lead it is final, which is where the next tile of its stage begins to keep.
    int64_t final_up_to(size_t number) const {
        const Pass* pass = makers_.has(number) ? &passes_[makers_.at(number)] : nullptr;
        if (pass == nullptr || pass->done == pass->count) return whole;
        const std::optional<size_t> axis = lead_axis(number);
        if (!axis) return 0;
        const Tile tile = pass->next_tile();
        const Box under = read_part(tiling_.tensors[number], tile, sizes_);
        return under.start[*axis] + kept_part(tiling_.tensors[number], tile, under).start[*axis];
    }

    // Runs its stage until it is final up to `stop`. A pass asks only earlier ones, and so reads a total as it stands.
    void make(size_t number, int64_t stop, size_t asking_pass = max_stages) {
        while (final_up_to(number) < stop && makers_.at(number) < asking_pass) advance(makers_.at(number));
    }

    void advance(size_t position) {
        Pass& pass = passes_[position];
        const Tile tile = pass.next_tile();
        for (const size_t number : pass.stage->inputs) {
            const Box part = read_part(tiling_.tensors[number], tile, sizes_);
            const std::optional<size_t> axis = lead_axis(number);
            make(number, axis ? add(part.start[*axis], part.sizes[*axis]) : whole, position);
        }
        store(*pass.stage, tile, run_tile(*pass.stage, tile));
        if (++pass.done == pass.count) drop_unneeded();
    }

    void drop_unneeded() {
        std::set<size_t> needed(tiling_.outputs.begin(), tiling_.outputs.end());
        for (const Pass& pass : passes_) {
            if (pass.done == pass.count) continue;
            needed.insert(pass.stage->inputs.begin(), pass.stage->inputs.end());
            needed.insert(pass.stage->outputs.begin(), pass.stage->outputs.end());
        }
        for (size_t number = 0; number < tiling_.tensors.size(); ++number) {
            if (needed.count(number) == 0) arrays_.erase(number);
        }
    }

    // Five rows, with a column for each size. One that the stage does not tile is one whole span.
    Tensor tile_vector(const Tile& tile) const {
        const size_t columns = tiling_.sizes.size();
        List<int64_t> numbers(5 * columns);
        for (size_t column = 0; column < columns; ++column) {
            const std::string& name = tiling_.sizes[column];
            // The prelude, which has no tile, is yet to find the inner sizes.
            const int64_t size = tile.empty() ? sizes_.get(name).value_or(0) : sizes_.at(name);
            const Span span = tile.get(name).value_or(Span{size});
            const Shape entries{span.length, span.start, span.kept_from, span.kept_to, size};
            for (size_t row = 0; row < 5; ++row) numbers[row * columns + column] = entries[row];
        }
        return int64_vector(numbers);
    }

    Tensors run_tile(const Stage& stage, const Tile& tile, size_t more_results = 0) {
        Tensors inputs{tile_vector(tile)};
        for (size_t input = 0; input < stage.inputs.size(); ++input) {
            const Tensor& stored = array(stage.inputs[input]);
            const Box part = clipped(read_part(tiling_.tensors[stage.inputs[input]], tile, sizes_), stored.shape());
            inputs.push_back(box(stored, part.start, part.sizes).pad_to(stage.buffers[input]));
        }
        return executor_.run(executor_.plan().sections[stage.section], inputs, stage.outputs.size() + more_results);
    }

    void store(const Stage& stage, const Tile& tile, const Tensors& results) {
        for (size_t output = 0; output < stage.outputs.size(); ++output) {
            const StoredTensor& tensor = tiling_.tensors[stage.outputs[output]];
            require_intact(!tensor.input, "a stage writes into an input");
            const Tensor& stored = array(stage.outputs[output]);
            const Box under = read_part(tensor, tile, sizes_);
            const Box kept = kept_part(tensor, tile, under);
            Box target = kept;
            for (size_t axis = 0; axis < target.start.size(); ++axis) target.start[axis] += under.start[axis];
            target = clipped(target, stored.shape());
            copy_box(results[output], kept.start, stored, target.start, target.sizes);
        }
    }

    const Tensor& array(size_t number) {
        if (!arrays_.has(number)) {
            const StoredTensor& tensor = tiling_.tensors[number];
            const Shape shape = read_part(tensor, {}, sizes_).sizes;
            arrays_[number] = tensor.initial ? filled(shape, tensor_of<double>(tensor.dtype, {}, {*tensor.initial}))
                                             : Tensor(tensor.dtype, shape);
        }
        return arrays_.at(number);
    }

    const Executor& executor_;
    const Tiling& tiling_;
    RealSizes sizes_;
    std::string lead_;  // The axis along which the pieces follow each other. Empty if none exceeds its gear.
    List<Pass> passes_;
    Table<size_t, Tensor> arrays_;
    Table<size_t, size_t> makers_;  // The position of the pass that writes each.
};

}  // namespace

Tensors run_tiles(const Executor& executor, const Tiling& tiling, const Tensors& feeds, const RealSizes& sizes) {
    return TiledRun(executor, tiling, feeds, sizes).outputs();
}

void stream_tiles(const Executor& executor, const Tiling& tiling, const Tensors& feeds, const RealSizes& sizes,
                  const OnPiece& on_piece) {
    TiledRun(executor, tiling, feeds, sizes).stream(on_piece);
}

}  // namespace gg
