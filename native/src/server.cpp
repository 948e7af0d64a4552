#include "server.h"

#include <cmath>

#include "refusals.h"

namespace gg {
namespace {

constexpr int max_depth = 32;  // Of splits and pieces within each other.

bool overflows_float16(float number) { return std::isfinite(number) && std::abs(number) >= 65520; }

// Whether a carried output holds nothing. Where no one gear serves a request, all that have its switches must agree.
bool is_placeholder(const Plan& plan, Output output, const Switches& switches) {
    const auto is_alike = [&](const Gear& gear) { return gear.switches == switches; };
    const auto gives_it = [&](const Gear& gear) { return is_alike(gear) && !gear.placeholders.has(output); };
    return plan.gears.any(is_alike) && !plan.gears.any(gives_it);
}

// The inner sizes follow the outputs.
void crop_masked(const Plan& plan, const Masks& masks, RealSizes real, Tensors& results) {
    size_t position = plan.outputs.size();
    for (const auto& [name, gears] : masks.inner) {
        real[name] = integer_in(results[position++]);
        if (!gears.empty()) choose_gear(name, real[name], gears);
    }
    require_met(masks.inner_requirements, real);
    for (const auto& [output, sizes] : masks.outputs) {
        Shape shape = results[output].shape();
        for (size_t axis = 0; axis < std::min(shape.size(), sizes.size()); ++axis) {
            if (sizes[axis]) shape[axis] = std::clamp<int64_t>(value_of(sizes[axis].value(), real), 0, shape[axis]);
        }
        results[output] = box(results[output], {}, shape);
    }
}

void crop_padded(const Plan& plan, const Route& route, const Tensors& feeds, Tensors& results) {
    for (const PaddedAxis& axis : plan.padded_axes) {
        const int64_t size = size_at(feeds, axis.places[0]);
        if (size == route.most[axis.places[0].column]) continue;
        for (const Crop& crop : axis.crops) {
            const int64_t stop = floor_divide(add(multiply(size, crop.scale), crop.offset), crop.divisor);
            results[crop.output] = slice(results[crop.output], crop.axis, 0, stop);
        }
    }
}

void cut(Tensors& feeds, const Places& places, int64_t start, int64_t stop) {
    for (const Place& place : places) feeds[place.input] = slice(feeds[place.input], place.axis, start, stop);
}

// Gives `serve` the start and the stop of each part, and joins the outputs that have an axis. Any other is the last's.
template <typename Serve>
Tensors join_parts(const List<int64_t>& lengths, const OutputAxes& axes, Serve serve) {
    Table<Output, Tensors> parts;
    Tensors outputs;
    int64_t start = 0;
    for (const int64_t length : lengths) {
        outputs = serve(start, start + length);
        for (const auto& [output, axis] : axes) parts[output].push_back(outputs[output].dense());
        start += length;
    }
    for (const auto& [output, axis] : axes) outputs[output] = concatenate(parts[output], axis);
    return outputs;
}

}  // namespace

Tensors Server::feeds_for(const Given& given) const {
    Tensors feeds;
    for (const std::optional<Tensor>& value : given) {
        const Port& port = plan().inputs[feeds.size()];
        require(value || port.default_, GG_BAD_ARGUMENT, "the input \"", port.name, "\" is missing");
        if (!value) files_.require_weights_not_overwritten();
        feeds.push_back(value ? *value : port.default_.value());
    }
    for (const Carry& carry : plan().carry) {
        if (!carry.dtype || feeds[carry.input].dtype() == carry.dtype) continue;
        require(!elements<float>(feeds[carry.input]).any(overflows_float16), GG_RUN_FAILED, "\"",
                plan().inputs[carry.input].name,
                "\" holds a number beyond 65,504, and this build keeps it in float16. Feed what an earlier step gave, ",
                "with zeros where nothing is cached.");
        feeds[carry.input] = cast(feeds[carry.input], *carry.dtype);
    }
    return feeds;
}

Answer Server::answer(const Tensors& feeds) const {
    try {
        return serve(feeds, choose_or_refuse(plan(), feeds), 0);
    } catch (const PastLastGear&) {
        if (!plan().fallback) throw;
        return serve(feeds, Miss{}, 0);
    }
}

void Server::answer_in_pieces(const Tensors& feeds, const OnPiece& on_piece) const {
    const Choice choice = choose_or_refuse(plan(), feeds);
    const auto* tiled = std::get_if<Tiled>(&choice);
    if (tiled == nullptr) return on_piece(answer(feeds).outputs);
    bool has_begun = false;
    try {
        stream_tiles(executor_, *tiled->tiling, feeds, tiled->real, [&](Tensors piece) {
            has_begun = true;
            on_piece(std::move(piece));
        });
    } catch (const PastLastGear&) {
        if (has_begun || !plan().fallback) throw;
        on_piece(serve(feeds, Miss{}, 0).outputs);
    }
}

Answer Server::serve(Tensors feeds, const Choice& choice, int depth) const {
    require_intact(depth < max_depth, "its routes split a request without end");
    if (const auto* padded = std::get_if<Padded>(&choice)) return run_gear(std::move(feeds), *padded);
    if (const auto* pieces = std::get_if<Pieces>(&choice)) return piece_by_piece(std::move(feeds), *pieces, depth + 1);
    Tensors outputs;
    if (const auto* split = std::get_if<Split>(&choice)) {
        outputs = part_by_part(feeds, *split, depth + 1);
    } else if (const auto* tiled = std::get_if<Tiled>(&choice)) {
        outputs = run_tiles(executor_, *tiled->tiling, feeds, tiled->real);
    } else {
        feeds = feeds.map(std::mem_fn(&Tensor::dense));  // An earlier try may have left rows in their spare room.
        outputs = executor_.run(plan().fallback.value().code, feeds, plan().outputs.size());
    }
    const Switches switches = switches_in(plan(), sizes_of(plan(), feeds));
    for (const Carry& carry : plan().carry) {
        if (!is_placeholder(plan(), carry.output, switches)) feeds[carry.input] = outputs[carry.output];
    }
    return {std::move(outputs), std::move(feeds)};
}

// A feed stays in the buffer that it is padded in. So the next step of a state finds its cache in place.
Answer Server::run_gear(Tensors feeds, const Padded& choice) const {
    const Gear& gear = plan().gears[choice.route->gear];
    Tensors inputs;
    for (const auto& [input, buffer] : gear.inputs) {
        const std::optional<Tensor>& filler = plan().inputs[input].filler;
        inputs.push_back(filler ? filled(buffer.shape, *filler) : feeds[input].pad_to(buffer.shape));
        if (filler) copy_box(feeds[input], {}, inputs.back(), {}, feeds[input].shape());
    }
    if (plan().masking.sizes_input) {
        const auto real_size = [&](const Dimension& dimension) { return choice.real.at(dimension.name); };
        inputs.push_back(int64_vector(plan().masking.dimensions.map(real_size)));
    }
    Tensors outputs = executor_.run(gear.code, inputs, plan().outputs.size() + gear.masks.inner.size());
    crop_masked(plan(), gear.masks, choice.real, outputs);
    crop_padded(plan(), *choice.route, feeds, outputs);
    for (const Carry& carry : plan().carry) {
        if (const std::optional<Count> axis = gear.masks.appends.get(carry.output)) {
            feeds[carry.input].append(outputs[carry.output], *axis);
            outputs[carry.output] = feeds[carry.input];
        } else if (!gear.placeholders.has(carry.output)) {
            feeds[carry.input] = outputs[carry.output];
        }
    }
    return {std::move(outputs), std::move(feeds)};
}

Tensors Server::part_by_part(const Tensors& feeds, const Split& split, int depth) const {
    const List<int64_t> lengths((size_at(feeds, split.seams.places[0]) - 1) / split.length + 1, split.length);
    return join_parts(lengths, split.seams.output_axes, [&](int64_t start, int64_t stop) {
        Tensors part = feeds;
        cut(part, split.seams.places, start, stop);
        return serve(part, choose_or_refuse(plan(), part), depth).outputs;
    });
}

Answer Server::piece_by_piece(Tensors feeds, const Pieces& pieces, int depth) const {
    const Causal& causal = plan().causal;
    const int64_t whole = size_at(feeds, causal.places[0]);
    Tensors outputs = join_parts(pieces.lengths, causal.output_axes, [&](int64_t start, int64_t stop) {
        Tensors piece = feeds;
        cut(piece, causal.places, start, stop);
        for (const Place& total : causal.totals) cut(piece, {total}, 0, add(size_at(feeds, total), stop - whole));
        for (const auto& [input, value] : pieces.turn->later) {
            if (start > 0) piece[input] = filled(piece[input].shape(), scalar(piece[input].dtype(), value));
        }
        Answer answer = serve(piece, choose_or_refuse(plan(), piece), depth);
        for (const auto& [output, input, dtype, cache_axis] : plan().carry) {
            feeds[input] = answer.feeds[input];
            // What the first piece gave takes the place of a later one's placeholder.
            if (!is_placeholder(plan(), output, pieces.turn->first)) answer.outputs[output] = feeds[input];
        }
        return answer.outputs;
    });
    return {std::move(outputs), std::move(feeds)};
}

}  // namespace gg
