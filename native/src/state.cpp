#include "state.h"

#include <algorithm>

#include "errors.h"

namespace gg {
namespace {

// Whether a gear takes a 1 in place of another size on a masked dimension.
bool is_broadcast(const GearMasks& masks, size_t dimension) {
    const auto is_one = [&](const Comparison& way) {
        return way.left.kind == Formula::Kind::size && static_cast<size_t>(way.left.number) == dimension &&
               way.is_equality && way.right.kind == Formula::Kind::number && way.right.number == 1;
    };
    return std::any_of(masks.requirements.begin(), masks.requirements.end(), [&](const Requirement& each) {
        return std::any_of(each.any_of.begin(), each.any_of.end(), is_one);
    });
}

// A route's least sizes, with 1 on each axis that may be empty and that the model broadcasts.
Sizes dummy_sizes(const Plan& plan, const Route& route) {
    Sizes sizes = route.least;
    const std::optional<GearMasks>& masks = plan.gears[route.gear].masks;
    for (size_t size = 0; masks && plan.masking && size < plan.masking->dimensions.size(); ++size) {
        for (const Place place : plan.masking->dimensions[size].places) {
            sizes[place] = sizes[place] == 0 && is_broadcast(*masks, size) ? 1 : sizes[place];
        }
    }
    return sizes;
}

double element_count(const Plan& plan, const Sizes& sizes) {
    double total = 0;
    for (const Port& port : plan.inputs) {
        double count = 1;
        for (const Place place : port.places) {
            count = sizes[place] == 0 ? 0 : count * static_cast<double>(sizes[place]);
        }
        total += count;
    }
    return total;
}

bool is_served(const Router& router, const Sizes& sizes) {
    try {
        return !std::holds_alternative<Miss>(router.choose(sizes));
    } catch (const Error&) {
        return false;
    }
}

}  // namespace

Tensor feed_for(const CompiledFiles& files, const Given& given, size_t input) {
    const Port& port = files.plan().inputs[input];
    if (const std::optional<Tensor>& value = given.at(input)) {
        return *value;
    }
    if (!port.default_value) {
        fail(GG_BAD_ARGUMENT, "the input \"", port.name, "\" is missing");
    }
    files.require_weights_not_overwritten();
    return files.constants()[*port.default_value];
}

void State::Held::move_into(const Shape& room) {
    if (buffer.shape() != room) {
        Tensor moved(buffer.dtype(), room);
        copy_box(buffer, {}, moved, {}, shape);
        buffer = std::move(moved);
    }
}

void State::Held::clear_padding() {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
        Shape start(shape.size());
        Shape sizes = buffer.shape();
        start[axis] = shape[axis];
        sizes.at(axis) -= shape[axis];
        zero_box(buffer, start, sizes);
    }
}

State::State(const Server& server) : server_(server), plan_(server.plan()) {
    if (plan_.carry.empty()) {
        fail(GG_BAD_ARGUMENT, "nothing is carried, so there is no state. Compile with --carry OUTPUT=INPUT.");
    }
}

void State::step(const Given& given, bool with_carried, const std::function<void(Given)>& deliver) {
    Tensors feeds;
    AllHeld before = values_for(given, feeds);
    // The copy shares the buffers. A step writes only behind the real rows, so clearing that part undoes it.
    AllHeld held = before;
    const auto undo = [&] {
        std::for_each(before.begin(), before.end(), [](Held& each) { each.clear_padding(); });
        held = before;
    };
    try {
        Tensors outputs;
        try {
            outputs = serve(feeds, held, false, 0);
        } catch (const PastLastGear&) {
            if (!plan_.fallback) {
                throw;
            }
            undo();
            outputs = serve(feeds, held, true, 0);
        }
        for (size_t number = 0; with_carried && number < held.size(); ++number) {
            outputs.at(plan_.carry[number].output) = held[number].value();
        }
        outputs = with_carried ? server_.as_declared(std::move(outputs)) : std::move(outputs);
        Given results(std::make_move_iterator(outputs.begin()), std::make_move_iterator(outputs.end()));
        for (size_t number = 0; !with_carried && number < held.size(); ++number) {
            results.at(plan_.carry[number].output).reset();
        }
        deliver(std::move(results));
        held_ = std::move(held);
    } catch (...) {
        undo();
        throw;
    }
}

void State::truncate(int64_t length) {
    std::optional<int64_t> held_length;
    for (size_t number = 0; number < plan_.carry.size(); ++number) {
        const Carry& carry = plan_.carry[number];
        if (carry.cache_axis) {
            const Shape shape = held_.empty() ? Shape() : held_[number].shape;
            const int64_t own = *carry.cache_axis < shape.size() ? shape[*carry.cache_axis] : 0;
            if (held_length.value_or(own) != own) {
                fail(GG_BAD_ARGUMENT, "the state cannot be cut back, as its caches differ in length");
            }
            held_length = own;
        } else if (std::none_of(plan_.gears.begin(), plan_.gears.end(),
                                [&](const Gear& gear) { return is_placeholder_in(gear, carry.output); })) {
            fail(GG_BAD_ARGUMENT, "the state cannot be cut back, as \"", plan_.inputs[carry.input].name,
                 "\" is no cache that only gains rows. Feed the earlier positions to a new state.");
        }
    }
    if (length < 0 || length > held_length.value_or(0)) {
        fail(GG_BAD_ARGUMENT, "the state holds ", held_length.value_or(0), " positions, and cannot be cut back to ",
             length);
    }
    for (size_t number = 0; number < held_.size(); ++number) {
        if (const std::optional<size_t>& axis = plan_.carry[number].cache_axis;
            axis && *axis < held_[number].shape.size()) {
            held_[number].shape[*axis] = length;
            held_[number].clear_padding();
        }
    }
}

// Fills `feeds`, and gives what the step starts from: what is given, or else held, or else the default, or else zeros.
State::AllHeld State::values_for(const Given& given, Tensors& feeds) const {
    std::vector<bool> is_carried(plan_.inputs.size());
    std::vector<bool> is_missing(plan_.inputs.size());
    AllHeld held;
    for (const Carry& carry : plan_.carry) {
        const Port& port = plan_.inputs[carry.input];
        is_carried[carry.input] = true;
        if (!given.at(carry.input) && !held_.empty()) {
            held.push_back(held_[held.size()]);
            continue;
        }
        is_missing[carry.input] = !given[carry.input] && !port.default_value;
        Tensor value = is_missing[carry.input]
                           ? Tensor(carry.in_float16 ? GG_FLOAT16 : port.dtype, Shape(port.places.size()))
                           : server_.as_carried(carry, feed_for(server_.files(), given, carry.input));
        value.unshare();
        held.push_back({value, value.shape()});
    }
    for (size_t input = 0; input < plan_.inputs.size(); ++input) {
        feeds.push_back(is_carried[input] ? held[0].buffer : feed_for(server_.files(), given, input));
    }
    const std::optional<Sizes> sizes = sizes_with(feeds, held);
    if (sizes && std::count(is_missing.begin(), is_missing.end(), true) > 0) {
        const Sizes first = first_sizes(*sizes, is_missing);
        for (size_t number = 0; number < held.size(); ++number) {
            if (const size_t input = plan_.carry[number].input; is_missing[input]) {
                const Places& places = plan_.inputs[input].places;
                Shape& shape = held[number].shape;
                std::transform(places.begin(), places.end(), shape.begin(), [&](Place place) { return first[place]; });
                held[number].buffer = Tensor(held[number].buffer.dtype(), shape);
            }
        }
    }
    return held;
}

// A size that the request does not settle is the least that a gear takes, which for a cache is 0. If the model cannot
// run on that, it is 1 on each axis that the model broadcasts.
Sizes State::first_sizes(const Sizes& sizes, const std::vector<bool>& is_missing) const {
    const auto is_open = [&](Place place) { return is_missing[plan_.places[place].input]; };
    const auto settled = [&](Sizes guess) {
        for (const Places& dimension : plan_.dimensions) {
            if (const auto given = std::find_if_not(dimension.begin(), dimension.end(), is_open);
                given != dimension.end()) {
                set_sizes(guess, dimension, sizes[*given]);
            }
        }
        for (Place place = 0; place < sizes.size(); ++place) {
            guess[place] = is_open(place) ? guess[place] : sizes[place];
        }
        return guess;
    };
    std::multimap<double, Sizes> least;
    for (const Route& route : plan_.routes) {
        const Sizes guess = settled(route.least);
        least.emplace(element_count(plan_, guess), guess);
    }
    for (const auto& [count, guess] : least) {
        if (is_served(server_.router(), guess)) {
            return guess;
        }
    }
    for (const Route& route : plan_.routes) {
        if (Sizes guess = settled(dummy_sizes(plan_, route)); is_served(server_.router(), guess)) {
            return guess;
        }
    }
    return least.begin()->second;
}

// Puts the buffers among the feeds. The sizes are those of the values in them.
std::optional<Sizes> State::sizes_with(Tensors& feeds, const AllHeld& held) const {
    for (size_t number = 0; number < held.size(); ++number) {
        feeds.at(plan_.carry[number].input) = held[number].buffer;
    }
    std::optional<Sizes> sizes = sizes_of(plan_, feeds);
    for (size_t number = 0; sizes && number < held.size(); ++number) {
        const Places& places = plan_.inputs[plan_.carry[number].input].places;
        for (size_t axis = 0; axis < places.size(); ++axis) {
            (*sizes)[places[axis]] = held[number].shape.at(axis);
        }
    }
    return sizes;
}

void State::require_room(const AllHeld& held) const {
    for (size_t number = 0; number < held.size(); ++number) {
        const Port& port = plan_.inputs[plan_.carry[number].input];
        for (size_t axis = 0; axis < std::min(held[number].shape.size(), port.places.size()); ++axis) {
            int64_t largest = 0;
            for (const Route& route : plan_.routes) {
                largest = std::max(largest, route.most[port.places[axis]]);
            }
            if (held[number].shape[axis] > largest) {
                fail(GG_NO_GEAR, "the state is full: \"", port.name, "\" has grown to ", held[number].shape[axis],
                     " on axis ", axis, ", and the largest gear takes ", largest,
                     ". Start a new state, or compile a larger gear.");
            }
        }
    }
}

// Changes `held` to what the next step takes.
Tensors State::serve(Tensors feeds, AllHeld& held, bool on_fallback, int depth) const {
    const std::optional<Sizes> sizes = sizes_with(feeds, held);
    Choice choice;
    try {
        choice = on_fallback ? Miss{} : server_.choose(feeds, sizes);
    } catch (const Error&) {
        if (sizes && std::holds_alternative<Miss>(server_.router().choose(*sizes))) {
            require_room(held);  // Which is the better reason, if it is one.
        }
        throw;
    }
    if (const auto* pieces = std::get_if<Pieces>(&choice)) {
        return server_.piece_by_piece(
            feeds, *pieces, [&](Tensors piece) { return serve(std::move(piece), held, false, deeper(depth)); });
    }
    const auto* padded = std::get_if<Padded>(&choice);
    const Gear* gear = padded != nullptr ? &plan_.gears[padded->route->gear] : nullptr;
    const bool stays_in_place = gear != nullptr && gear->masks && padded->tiling == nullptr;
    for (size_t number = 0; number < held.size(); ++number) {
        const size_t input = plan_.carry[number].input;
        if (stays_in_place) {
            held[number].move_into(gear->inputs[input]);
        }
        feeds[input] = stays_in_place ? held[number].buffer : held[number].value();
    }
    Tensors outputs =
        padded != nullptr ? server_.run_padded(feeds, *padded) : server_.whole_outputs(feeds, choice, depth);
    // An output may be one of the buffers, passed on. It has to be copied before any of those is written to.
    std::for_each(outputs.begin(), outputs.end(), [](Tensor& output) { output.unshare(); });
    for (size_t number = 0; number < held.size(); ++number) {
        const Carry& carry = plan_.carry[number];
        const Tensor& output = outputs.at(carry.output);
        if (const std::optional<size_t> axis =
                gear != nullptr && gear->masks ? gear->masks->appends[carry.output] : std::nullopt) {
            extend(held[number], carry.input, output, *axis);
        } else if (!(gear != nullptr ? is_placeholder_in(*gear, carry.output)
                                     : server_.is_placeholder(feeds, carry.output))) {
            held[number] = {output, output.shape()};
        }
    }
    return outputs;
}

void State::extend(Held& held, size_t input, const Tensor& rows, size_t axis) const {
    Shape longer = held.shape;
    longer.at(axis) = axis < rows.rank() ? rows.shape()[axis] : 0;
    if (longer != rows.shape()) {
        damaged("rows of shape ", show(rows.shape()), " are to follow a cache of ", show(held.shape));
    }
    Shape start(longer.size());
    start[axis] = held.shape[axis];
    longer[axis] += start[axis];
    if (Shape room = held.buffer.shape(); longer[axis] > room[axis]) {
        // The smallest gear that holds it, so that the next step finds it in place.
        std::optional<int64_t> smallest;
        for (const Gear& gear : plan_.gears) {
            if (const int64_t bound = gear.inputs[input].at(axis); bound >= longer[axis]) {
                smallest = std::min(bound, smallest.value_or(bound));
            }
        }
        room[axis] = smallest.value_or(longer[axis]);
        held.move_into(room);
    }
    copy_box(rows, {}, held.buffer, start, rows.shape());
    held.shape = std::move(longer);
}

}  // namespace gg
