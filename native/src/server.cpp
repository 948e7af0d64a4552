#include "server.h"

#include <algorithm>

#include "errors.h"
#include "formulas.h"
#include "prompts.h"

namespace gg {
namespace {

constexpr int max_depth = 32;
constexpr size_t max_gears_shown = 16;

// Keeps what each part gives of the outputs that are joined. Any other output is the last part's.
class Joiner {
public:
    explicit Joiner(const OutputAxes& axes) : axes_(axes), parts_(axes.size()) {}

    void add(Tensors outputs) {
        for (size_t output = 0; output < axes_.size(); ++output) {
            if (axes_[output]) {
                parts_[output].push_back(outputs.at(output));
            }
        }
        last_ = std::move(outputs);
    }

    Tensors joined() {
        for (size_t output = 0; output < axes_.size(); ++output) {
            if (const std::optional<size_t>& axis = axes_[output]) {
                last_.at(output) = concatenate(parts_[output], *axis);
            }
        }
        return std::move(last_);
    }

private:
    const OutputAxes& axes_;
    std::vector<Tensors> parts_;
    Tensors last_;
};

void cut_down(Shape& shape, size_t axis, int64_t size) {
    if (axis < shape.size()) {
        shape[axis] = std::clamp<int64_t>(size, 0, shape[axis]);
    }
}

bool has_zero(const Tensor& mask) {
    // A float is zero whatever its sign, which is the top bit of its last byte.
    const bool is_float = mask.dtype() == GG_FLOAT16 || mask.dtype() == GG_FLOAT32 || mask.dtype() == GG_FLOAT64;
    const std::byte last_bits{is_float ? uint8_t{0x7f} : uint8_t{0xff}};
    const size_t size = item_bytes(mask.dtype());
    for (size_t position = 0; position < mask.count(); ++position) {
        const std::byte* first = mask.data() + position * size;
        const std::byte* last = first + size - 1;
        if (std::count(first, last, std::byte{0}) == last - first && (*last & last_bits) == std::byte{0}) {
            return true;
        }
    }
    return false;
}

}  // namespace

int deeper(int depth) {
    if (depth >= max_depth) {
        damaged("its routes split a request without end");
    }
    return depth + 1;
}

Server::Server(const std::string& folder, const gg_options& options)
    : files_(folder), router_(files_.plan()), executor_(files_, options) {}

Tensors Server::answer(Tensors feeds) const {
    feeds = as_carried(std::move(feeds));
    const Choice choice = choose(feeds, sizes_of(plan(), feeds));
    try {
        return as_declared(whole_outputs(feeds, choice, 0));
    } catch (const PastLastGear&) {
        if (!plan().fallback) {
            throw;
        }
        return as_declared(whole_outputs(feeds, Miss{}, 0));
    }
}

void Server::answer_in_pieces(Tensors feeds, const OnPiece& on_piece) const {
    const Choice choice = choose(feeds, sizes_of(plan(), feeds));
    const Padded* padded = std::get_if<Padded>(&choice);
    if (padded == nullptr || padded->tiling == nullptr) {
        on_piece(answer(std::move(feeds)));
        return;
    }
    feeds = as_carried(std::move(feeds));
    std::optional<TiledRun> run;
    try {
        run.emplace(plan(), executor_, *padded->tiling, feeds, padded->real);
    } catch (const PastLastGear&) {
        if (!plan().fallback) {
            throw;
        }
        on_piece(as_declared(whole_outputs(feeds, Miss{}, 0)));
        return;
    }
    run->pieces([&](Tensors piece) { on_piece(as_declared(std::move(piece))); });
}

Tensor Server::as_carried(const Carry& carry, const Tensor& input) const {
    if (carry.in_float16 && overflows_float16(input)) {
        fail(GG_RUN_FAILED, "\"", plan().inputs[carry.input].name,
             "\" holds a number beyond 65,504, and this build keeps it ",
             "in float16. Feed what an earlier step gave, with zeros where nothing is cached.");
    }
    return carry.in_float16 ? to_float16(input) : input;
}

Tensors Server::as_carried(Tensors feeds) const {
    for (const Carry& carry : plan().carry) {
        feeds.at(carry.input) = as_carried(carry, feeds.at(carry.input));
    }
    return feeds;
}

Tensors Server::as_declared(Tensors outputs) const {
    for (const Carry& carry : plan().carry) {
        if (carry.in_float16 && outputs.at(carry.output).dtype() == GG_FLOAT16) {
            outputs[carry.output] = to_float32(outputs[carry.output]);
        }
    }
    return outputs;
}

Choice Server::choose(const Tensors& feeds, const std::optional<Sizes>& sizes) const {
    Choice choice = sizes ? router_.choose(*sizes) : Miss{};
    if (const std::optional<Causal>& causal = plan().causal; causal && std::holds_alternative<Pieces>(choice)) {
        for (const size_t input : causal->unpadded) {
            if (!has_zero(feeds.at(input))) {
                continue;
            }
            if (plan().fallback) {
                return Miss{};
            }
            fail(GG_NO_GEAR, "the prompt is longer than any gear, and \"", plan().inputs[input].name,
                 "\" has zeros, with ",
                 "which this model is not causal. Send each row alone and without padding, or compile a larger gear.");
        }
    }
    if (std::holds_alternative<Miss>(choice) && !plan().fallback) {
        refuse(feeds, sizes);
    }
    return choice;
}

void Server::refuse(const Tensors& feeds, const std::optional<Sizes>& sizes) const {
    for (size_t input = 0; input < plan().inputs.size(); ++input) {
        const Port& port = plan().inputs[input];
        if (feeds.at(input).rank() != port.places.size()) {
            fail(GG_BAD_ARGUMENT, "the input \"", port.name, "\" has the shape ", show(feeds[input].shape()),
                 ", and needs ", port.places.size(), " axes");
        }
    }
    std::string gears;
    for (size_t number = 0; number < std::min(plan().routes.size(), max_gears_shown); ++number) {
        gears +=
            (number == 0 ? "" : "; ") + show_sizes(plan(), plan().routes[number].least, plan().routes[number].most);
    }
    fail(GG_NO_GEAR, "no gear takes ", sizes ? show_sizes(plan(), *sizes, *sizes) : "this request",
         plan().causal ? ", whole or in pieces" : "", ". Compile a gear for this shape. The gears take ", gears,
         plan().routes.size() > max_gears_shown ? "; and more." : ".");
}

Tensors Server::whole_outputs(const Tensors& feeds, const Choice& choice, int depth) const {
    if (const auto* split = std::get_if<Split>(&choice)) {
        return part_by_part(feeds, *split, deeper(depth));
    }
    if (const auto* pieces = std::get_if<Pieces>(&choice)) {
        return with_carried_passed_on(feeds, *pieces, deeper(depth));
    }
    if (const std::optional<Gear>& fallback = plan().fallback; fallback && std::holds_alternative<Miss>(choice)) {
        return executor_.run(fallback->code, feeds);
    }
    const auto& padded = std::get<Padded>(choice);
    Tensors outputs = run_padded(feeds, padded);
    const std::optional<GearMasks>& masks = plan().gears[padded.route->gear].masks;
    for (const Carry& carry : plan().carry) {
        if (const std::optional<size_t> axis = masks ? masks->appends[carry.output] : std::nullopt) {
            outputs.at(carry.output) = concatenate({feeds.at(carry.input), outputs.at(carry.output)}, *axis);
        }
    }
    return outputs;
}

Tensors Server::run_padded(const Tensors& feeds, const Padded& choice) const {
    if (choice.tiling != nullptr) {
        return TiledRun(plan(), executor_, *choice.tiling, feeds, choice.real).outputs();
    }
    const Gear& gear = plan().gears[choice.route->gear];
    Tensors inputs;
    inputs.reserve(feeds.size() + 1);
    for (size_t input = 0; input < feeds.size(); ++input) {
        const std::optional<Tensor>& filler = plan().inputs.at(input).filler;
        inputs.push_back(padded(feeds[input], gear.inputs.at(input), filler ? &*filler : nullptr));
    }
    if (const std::optional<Masking>& masking = plan().masking) {
        const auto dimensions = static_cast<int64_t>(masking->dimensions.size());
        inputs.push_back(box(int64_vector(choice.real), {}, {dimensions}));
    }
    Tensors results = executor_.run(gear.code, std::move(inputs));
    if (gear.masks) {
        crop_masked(results, *gear.masks, choice.real);
    } else {
        crop_padded(results, feeds, *choice.route);
    }
    return results;
}

// The inner sizes follow the outputs. They are checked, and then dropped.
void Server::crop_masked(Tensors& results, const GearMasks& masks, RealSizes real) const {
    size_t position = masks.outputs.size();
    for (const InnerSize& inner : masks.inner) {
        real.at(inner.size) = results.at(position++).integer();
        if (!inner.gears.empty()) {
            choose_gear(real[inner.size], plan().size_names[inner.size], inner.gears);
        }
    }
    require(masks.inner_requirements, real, "this request");
    results.erase(results.end() - static_cast<ptrdiff_t>(masks.inner.size()), results.end());
    for (size_t output = 0; output < masks.outputs.size(); ++output) {
        Shape shape = results.at(output).shape();
        for (size_t axis = 0; axis < masks.outputs[output].size(); ++axis) {
            if (const std::optional<Formula>& size = masks.outputs[output][axis]) {
                cut_down(shape, axis, value_of(*size, real));
            }
        }
        results[output] = box(results[output], {}, shape);
    }
}

void Server::crop_padded(Tensors& outputs, const Tensors& feeds, const Route& route) const {
    for (const PaddedAxis& axis : plan().padded_axes) {
        const InputAxis& first = plan().places[axis.places[0]];
        const int64_t size = feeds[first.input].shape().at(first.axis.value_or(0));
        if (size == route.most[axis.places[0]]) {
            continue;
        }
        for (const Crop& crop : axis.crops) {
            Shape shape = outputs.at(crop.output).shape();
            cut_down(shape, crop.axis, floor_divide(add(multiply(size, crop.scale), crop.offset), crop.divisor));
            outputs[crop.output] = box(outputs[crop.output], {}, shape);
        }
    }
}

Tensors Server::part_by_part(const Tensors& feeds, const Split& split, int depth) const {
    const InputAxis& first = plan().places[split.seams->places[0]];
    const int64_t size = feeds[first.input].shape().at(first.axis.value_or(0));
    Joiner joiner(split.seams->output_axes);
    for (int64_t start = 0; start < size; start += split.length) {
        Tensors part = feeds;
        for (const Place place : split.seams->places) {
            const auto& [input, axis] = plan().places[place];
            part[input] = span(part[input], axis.value_or(0), start, start + split.length);
        }
        joiner.add(whole_outputs(part, choose(part, sizes_of(plan(), part)), depth));
    }
    return joiner.joined();
}

Tensors Server::piece_by_piece(const Tensors& feeds, const Pieces& pieces,
                               const std::function<Tensors(Tensors)>& serve) const {
    Joiner joiner(pieces.causal->output_axes);
    int64_t start = 0;
    for (const int64_t length : pieces.lengths) {
        joiner.add(serve(cut_piece(plan(), pieces, feeds, start, add(start, length))));
        start += length;
    }
    return joiner.joined();
}

// What an earlier piece gave takes the place of a placeholder.
Tensors Server::with_carried_passed_on(const Tensors& feeds, const Pieces& pieces, int depth) const {
    std::vector<std::optional<Tensor>> given(plan().outputs.size());
    return piece_by_piece(feeds, pieces, [&](Tensors piece) {
        for (const Carry& carry : plan().carry) {
            piece[carry.input] = given[carry.output].value_or(piece[carry.input]);
        }
        Tensors outputs = whole_outputs(piece, choose(piece, sizes_of(plan(), piece)), depth);
        for (const Carry& carry : plan().carry) {
            if (!is_placeholder(piece, carry.output)) {
                given[carry.output] = outputs.at(carry.output);
            }
            outputs.at(carry.output) = given[carry.output].value_or(outputs.at(carry.output));
        }
        return outputs;
    });
}

bool Server::is_placeholder(const Tensors& feeds, size_t output) const {
    const std::vector<int64_t> switches = switches_of(plan(), feeds);
    bool is_in_some_gear = false;
    for (const Gear& gear : plan().gears) {
        if (gear.switches == switches) {
            if (!is_placeholder_in(gear, output)) {
                return false;
            }
            is_in_some_gear = true;
        }
    }
    return is_in_some_gear;
}

}  // namespace gg
