#include "router.h"

#include <algorithm>

#include "errors.h"
#include "formulas.h"
#include "prompts.h"

namespace gg {
namespace {

bool takes(const Route& route, const Sizes& sizes, const Places& ignored = {}) {
    for (Place place = 0; place < sizes.size(); ++place) {
        const bool fits = route.least[place] <= sizes[place] && sizes[place] <= route.most[place];
        if (!fits && std::find(ignored.begin(), ignored.end(), place) == ignored.end()) {
            return false;
        }
    }
    return true;
}

const Route* first_fit(const std::vector<Route>& routes, const Sizes& sizes) {
    const auto found =
        std::find_if(routes.begin(), routes.end(), [&](const Route& route) { return takes(route, sizes); });
    return found == routes.end() ? nullptr : &*found;
}

bool all_have(const Sizes& sizes, const Places& places, int64_t size) {
    return std::all_of(places.begin(), places.end(), [&](Place place) { return sizes[place] == size; });
}

bool are_equal(const Sizes& sizes, const Places& places) { return all_have(sizes, places, sizes[places[0]]); }

// Each part is as long as a suitable route takes at the seams, given the request's sizes at the other places.
std::optional<Split> split_at(const Seams& seams, const Sizes& sizes, const std::vector<Route>& routes,
                              bool (*suits)(int64_t least, int64_t most)) {
    const Place first = seams.places[0];
    int64_t length = 0;
    for (const Route& route : routes) {
        if (suits(route.least[first], route.most[first]) && takes(route, sizes, seams.places)) {
            length = std::max(length, route.most[first]);
        }
    }
    const int64_t size = sizes[first];
    const bool splits = size <= seams.up_to && are_equal(sizes, seams.places) && 0 < length && length < size;
    return splits && size / length <= max_parts ? std::optional(Split{&seams, length}) : std::nullopt;
}

Route widened(Route route, const Masking& masking, const Tiling& tiling) {
    for (const TiledAxis& axis : tiling.axes) {
        if (axis.size < masking.dimensions.size()) {
            set_sizes(route.most, masking.dimensions[axis.size].places, INT64_MAX);
        }
    }
    for (const DerivedSize& derived : masking.derived) {
        set_sizes(route.most, derived.places, INT64_MAX);  // Their operands limit them.
    }
    return route;
}

}  // namespace

std::optional<Sizes> sizes_of(const Plan& plan, const Tensors& feeds) {
    Sizes sizes;
    sizes.reserve(plan.places.size());
    for (size_t input = 0; input < plan.inputs.size(); ++input) {
        const Shape& shape = feeds.at(input).shape();
        if (shape.size() != plan.inputs[input].places.size()) {
            return std::nullopt;
        }
        sizes.insert(sizes.end(), shape.begin(), shape.end());
    }
    const std::vector<int64_t> switches = switches_of(plan, feeds);
    sizes.insert(sizes.end(), switches.begin(), switches.end());
    return sizes;
}

std::vector<int64_t> switches_of(const Plan& plan, const Tensors& feeds) {
    std::vector<int64_t> values;
    for (const Place place : plan.switches) {
        const Tensor& value = feeds.at(plan.places[place].input);
        values.push_back(value.count() == 1 ? value.integer() : 0);  // One of another size is refused for its shape.
    }
    return values;
}

RealSizes real_sizes(const Plan& plan, const Sizes& sizes) {
    RealSizes real(plan.size_names.size());
    for (size_t size = 0; plan.masking && size < plan.masking->dimensions.size(); ++size) {
        real[size] = sizes[plan.masking->dimensions[size].places[0]];
    }
    return real;
}

void set_sizes(Sizes& sizes, const Places& places, int64_t size) {
    for (const Place place : places) {
        sizes[place] = size;
    }
}

std::string show_sizes(const Plan& plan, const Sizes& least, const Sizes& most) {
    constexpr size_t max_inputs_shown = 8;
    std::string shown;
    for (size_t input = 0; input < std::min(plan.inputs.size(), max_inputs_shown); ++input) {
        std::string ranges;
        for (const Place place : plan.inputs[input].places) {
            ranges += text(ranges.empty() ? "" : ", ", least[place] < most[place] ? text(least[place], "..") : "",
                           most[place]);
        }
        shown += text(input == 0 ? "" : ", ", plan.inputs[input].name, "=[", ranges, "]");
    }
    shown += plan.inputs.size() > max_inputs_shown ? ", ..." : "";
    for (const Place place : plan.switches) {
        shown += text(", with ", plan.inputs[plan.places[place].input].name, "=", most[place]);
    }
    return shown;
}

bool is_placeholder_in(const Gear& gear, size_t output) {
    return std::find(gear.placeholders.begin(), gear.placeholders.end(), output) != gear.placeholders.end();
}

Router::Router(const Plan& plan) : plan_(plan) {
    for (auto route = plan.routes.rbegin(); route != plan.routes.rend(); ++route) {
        const std::optional<Tiling>& tiling = plan.gears[route->gear].tiling;
        if (tiling && plan.masking) {
            tiled_routes_.push_back(widened(*route, *plan.masking, *tiling));
        }
    }
}

Choice Router::choose(const Sizes& sizes) const {
    RealSizes real = real_sizes(plan_, sizes);
    if (!is_consistent(sizes, real)) {
        return Miss{};
    }
    if (const Route* route = first_fit(plan_.routes, sizes)) {
        // Where an inner size is tiled, only the prelude tells whether it fits.
        const std::optional<Tiling>& tiling = plan_.gears[route->gear].tiling;
        return checked({route, std::move(real), tiling && !tiling->untiled.empty() ? &*tiling : nullptr}, sizes);
    }
    if (const std::optional<Split> parts = split(sizes, plan_.routes)) {
        return *parts;
    }
    if (const Route* route = first_fit(tiled_routes_, sizes)) {
        const std::optional<Tiling>& tiling = plan_.gears[route->gear].tiling;
        return checked({route, std::move(real), tiling ? &*tiling : nullptr}, sizes);
    }
    if (const std::optional<Split> parts = split(sizes, tiled_routes_)) {
        return *parts;
    }
    return choose_pieces(plan_, *this, sizes);
}

const Route* Router::route_of_piece(Sizes sizes) const {
    for (RealSizes real = real_sizes(plan_, sizes); is_consistent(sizes, real); real = real_sizes(plan_, sizes)) {
        if (const Route* route = first_fit(plan_.routes, sizes)) {
            const std::optional<GearMasks>& masks = plan_.gears[route->gear].masks;
            return masks && first_unmet(masks->requirements, real) != nullptr ? nullptr : route;
        }
        const std::optional<Split> parts = split(sizes, plan_.routes);
        if (!parts) {
            break;
        }
        set_sizes(sizes, parts->seams->places, parts->length);
    }
    return nullptr;
}

bool Router::is_consistent(const Sizes& sizes, const RealSizes& real) const {
    const auto has_one_size = [&](const auto& axis) { return are_equal(sizes, axis.places); };
    const auto follows_formula = [&](const DerivedSize& each) {
        return all_have(sizes, each.places, value_of(each.size, real));
    };
    if (!std::all_of(plan_.padded_axes.begin(), plan_.padded_axes.end(), has_one_size)) {
        return false;
    }
    const std::optional<Masking>& masking = plan_.masking;
    return !masking || (std::all_of(masking->dimensions.begin(), masking->dimensions.end(), has_one_size) &&
                        std::all_of(masking->derived.begin(), masking->derived.end(), follows_formula));
}

Padded Router::checked(Padded choice, const Sizes& sizes) const {
    if (const std::optional<GearMasks>& masks = plan_.gears[choice.route->gear].masks) {
        const Requirements& requirements = choice.tiling != nullptr ? choice.tiling->requirements : masks->requirements;
        if (const Requirement* unmet = first_unmet(requirements, choice.real)) {
            refuse(*unmet, show_sizes(plan_, sizes, sizes));
        }
    }
    return choice;
}

std::optional<Split> Router::split(const Sizes& sizes, const std::vector<Route>& routes) const {
    std::optional<Split> parts;
    for (const PaddedAxis& axis : plan_.padded_axes) {
        if (!parts && axis.splitting) {
            parts = split_at(*axis.splitting, sizes, routes, [](int64_t, int64_t) { return true; });
        }
    }
    for (size_t size = 0; !parts && plan_.masking && size < plan_.masking->dimensions.size(); ++size) {
        // Only where the dimension is masked has it been shown that its rows do not interact.
        if (const std::optional<Seams>& seams = plan_.masking->dimensions[size].splitting) {
            parts = split_at(*seams, sizes, routes, [](int64_t least, int64_t most) { return least < most; });
        }
    }
    for (const Seams& batch : plan_.row_by_row) {
        if (!parts) {
            parts = split_at(batch, sizes, routes, [](int64_t, int64_t most) { return most == 1; });
        }
    }
    return parts;
}

}  // namespace gg
