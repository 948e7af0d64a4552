#include "state.h"

namespace gg {
namespace {

// Whether a gear takes a 1 in place of another size here.
bool is_broadcast(const Plan& plan, const Gear& gear, const Place& place) {
    const auto* dimension = plan.masking.dimensions.find([&](const Dimension& each) { return each.places.has(place); });
    const auto is_one = [&](const Comparison& way) {
        return way.left.name == dimension->name && way.relation == "==" && !way.right.name && way.right.number == 1;
    };
    return dimension && gear.masks.requirements.any([&](const Requirement& each) { return each.any_of.any(is_one); });
}

// The feeds, with zeros for the missing ones. A size that the request does not settle is the route's least.
Tensors with_zeros(const Plan& plan, Tensors feeds, const List<Input>& missing, const Route& route, bool with_dummies) {
    const auto is_fed = [&](const Place& place) { return !missing.has(place.input); };
    Table<Input, Shape> shapes;
    for (const Input input : missing) shapes[input] = feeds[input].shape();
    for (const Place& place : plan.places) {
        if (is_fed(place) || place.axis < 0) continue;
        int64_t size = route.least[place.column];
        if (with_dummies && size == 0 && is_broadcast(plan, plan.gears[route.gear], place)) size = 1;
        for (const Dimension& dimension : plan.dimensions) {
            const Place* fed = dimension.places.has(place) ? dimension.places.find(is_fed) : nullptr;
            if (fed != nullptr) size = size_at(feeds, *fed);
        }
        shapes[place.input][place.axis] = size;
    }
    for (const auto& [input, shape] : shapes) feeds[input] = Tensor(feeds[input].dtype(), shape);
    return feeds;
}

bool is_served(const Plan& plan, const Tensors& feeds) {
    try {
        return !std::holds_alternative<Miss>(choose(plan, sizes_of(plan, feeds)));
    } catch (const Error&) {
        return false;
    }
}

// The fewest zeros that are served, which for a cache are none. If the model cannot run on that, dummies of size 1.
Tensors first_feeds(const Plan& plan, const Tensors& feeds, const List<Input>& missing) {
    std::multimap<size_t, Tensors> by_bytes;
    for (const Route& route : plan.routes) {
        const Tensors guess = with_zeros(plan, feeds, missing, route, false);
        size_t bytes = 0;
        for (const Tensor& feed : guess) bytes += feed.bytes();
        by_bytes.emplace(bytes, guess);
    }
    for (const auto& [bytes, guess] : by_bytes) {
        if (is_served(plan, guess)) return guess;
    }
    for (const Route& route : plan.routes) {
        Tensors guess = with_zeros(plan, feeds, missing, route, true);
        if (is_served(plan, guess)) return guess;
    }
    require_intact(!by_bytes.empty(), "its plan has no route");
    return by_bytes.begin()->second;
}

}  // namespace

State::State(const Server& server) : server_(server) {
    require(!plan().carry.empty(), GG_BAD_ARGUMENT,
            "nothing is carried, so there is no state. Compile with --carry OUTPUT=INPUT.");
}

// A carried input is what is given, or else held, or else its default, or else zeros.
void State::step(Given given, const OnPiece& deliver) {
    List<Input> missing;
    for (const Carry& carry : plan().carry) {
        const Port& port = plan().inputs[carry.input];
        if (given[carry.input]) continue;
        if (!held_.empty()) {
            if (has_stray_rows_) held_[carry.input].zero_spare_room();
            given[carry.input] = held_[carry.input];
        } else if (!port.default_) {
            given[carry.input] = Tensor(port.dtype, Shape(port.dims.size()));
            missing.push_back(carry.input);
        }
    }
    Tensors feeds = server_.feeds_for(given);
    if (!missing.empty()) feeds = first_feeds(plan(), feeds, missing);
    has_stray_rows_ = true;
    Answer answer = server_.answer(feeds);

    Table<Input, Tensor> next;
    for (const Carry& carry : plan().carry) {
        const Tensor& carried = answer.feeds[carry.input];
        answer.outputs[carry.output] = carried;
        next.emplace(carry.input, carried.owns_memory() ? carried : carried.copy());
    }
    deliver(std::move(answer.outputs));
    held_ = std::move(next);
    has_stray_rows_ = false;
}

void State::truncate(int64_t length) {
    Table<Input, size_t> cache_axes;
    List<int64_t> lengths;
    for (const Carry& carry : plan().carry) {
        const auto is_kept = [&](const Gear& gear) { return gear.placeholders.has(carry.output); };
        require(carry.cache_axis || plan().gears.any(is_kept), GG_BAD_ARGUMENT, "the state cannot be cut back, as \"",
                plan().inputs[carry.input].name, "\" is no cache that only gains rows. ",
                "Feed the earlier positions to a new state.");
        if (!carry.cache_axis || held_.empty()) continue;
        cache_axes[carry.input] = *carry.cache_axis;
        lengths.push_back(held_.at(carry.input).shape()[*carry.cache_axis]);
    }
    const int64_t held_length = lengths.empty() ? 0 : lengths[0];
    require(lengths == List<int64_t>(lengths.size(), held_length), GG_BAD_ARGUMENT,
            "the state cannot be cut back, as its caches differ in length");
    require(0 <= length && length <= held_length, GG_BAD_ARGUMENT, "the state holds ", held_length,
            " positions, and cannot be cut back to ", length);
    for (const auto& [input, axis] : cache_axes) held_[input].truncate(axis, length);
}

}  // namespace gg
