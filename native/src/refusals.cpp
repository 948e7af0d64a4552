#include "refusals.h"

namespace gg {
namespace {

constexpr size_t max_shown = 8;

// The first few inputs, as in "x=[1, 5], mask=[1, 5], with flag=1". `size_at` gives the text for a place.
template <typename SizeAt>
std::string show(const Plan& plan, SizeAt size_at) {
    auto shapes = plan.inputs.map([](const Port& port) { return List<std::string>(port.dims.size()); });
    std::string shown, switches;
    for (const Place& place : plan.places) {
        if (place.axis >= 0) shapes[place.input][place.axis] = size_at(place);
        if (place.axis < 0) switches += text(", with ", plan.inputs[place.input].name, "=", size_at(place));
    }
    for (size_t input = 0; input < std::min(shapes.size(), max_shown); ++input) {
        shown += text(input > 0 ? ", " : "", plan.inputs[input].name, "=", shapes[input]);
    }
    return shown + (shapes.size() > max_shown ? ", ..." : "") + switches;
}

[[noreturn]] void refuse(const Plan& plan, const Tensors& feeds) {
    for (const Place& place : plan.places) {
        const Carry* carry = plan.carry.find([&](const Carry& each) { return each.input == place.input; });
        const bool may_grow = carry && (!carry->cache_axis || carry->cache_axis == place.axis);
        const auto holds_it = [&](const Route& route) { return size_at(feeds, place) <= route.most[place.column]; };
        require(!may_grow || plan.routes.any(holds_it), GG_NO_GEAR, "the state is full: \"",
                plan.inputs[place.input].name, "\" has grown to ", size_at(feeds, place), " on axis ", place.axis,
                ". Start again, or compile a larger gear.");
    }
    const auto fed_size = [&](const Place& place) { return text(size_at(feeds, place)); };
    std::string message = "no gear takes " + show(plan, fed_size);
    message += plan.causal.turns.empty() ? "" : ", whole or in pieces";
    message += ". Compile a gear for this shape. The gears take:";
    for (const Route& route : plan.routes) {
        const auto range = [&](const Place& place) {
            const int64_t least = route.least[place.column], most = route.most[place.column];
            return least < most ? text(least, "..", most) : text(most);
        };
        message += "\n  " + show(plan, range);
    }
    throw Error(GG_NO_GEAR, message);
}

}  // namespace

Choice choose_or_refuse(const Plan& plan, const Tensors& feeds) {
    const bool has_fallback = plan.fallback.has_value();
    for (size_t input = 0; input < feeds.size(); ++input) {
        const Port& port = plan.inputs[input];
        if (feeds[input].shape().size() == port.dims.size()) continue;
        require(has_fallback, GG_BAD_ARGUMENT, "the input \"", port.name, "\" has the shape ", feeds[input].shape(),
                ", and needs ", port.dims.size(), " axes");
        return Miss{};
    }
    Choice choice = choose(plan, sizes_of(plan, feeds));
    for (const Input mask : plan.causal.unpadded) {
        if (!std::holds_alternative<Pieces>(choice) || !elements<double>(feeds[mask]).has(0)) continue;
        require(has_fallback, GG_NO_GEAR, "the prompt is longer than any gear, and \"", plan.inputs[mask].name,
                "\" has zeros, with which this model is not causal. Send each row alone and without padding, ",
                "or compile a larger gear.");
        return Miss{};
    }
    if (std::holds_alternative<Miss>(choice) && !has_fallback) refuse(plan, feeds);
    return choice;
}

}  // namespace gg
