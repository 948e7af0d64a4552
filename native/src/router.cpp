#include "router.h"

namespace gg {
namespace {

bool all_have(const Sizes& sizes, const Places& places, int64_t size) {
    return !places.any([&](const Place& place) { return sizes[place.number] != size; });
}

bool are_equal(const Sizes& sizes, const Places& places) { return all_have(sizes, places, sizes[places[0].number]); }

bool is_consistent(const Plan& plan, const Sizes& sizes, const RealSizes& real) {
    const auto differs = [&](const auto& axis) { return !are_equal(sizes, axis.places); };
    const auto is_off = [&](const DerivedSize& each) {
        return !all_have(sizes, each.places, value_of(each.size, real));
    };
    return !plan.padded_axes.any(differs) && !plan.masking.dimensions.any(differs) && !plan.masking.derived.any(is_off);
}

bool takes(const Plan& plan, const Route& route, const Sizes& sizes) {
    return !plan.places.any([&](const Place& place) {
        const int64_t size = sizes[place.number];
        return size < route.least[place.column] || (size > route.most[place.column] && !route.unlimited.has(place));
    });
}

const Route* first_fit(const Plan& plan, const List<Route>& routes, const Sizes& sizes) {
    return routes.find([&](const Route& route) { return takes(plan, route, sizes); });
}

// The routes of the gears that have tiles. The largest comes first, as it wastes the least on overlap.
List<Route> tiled_routes(const Plan& plan) {
    List<Route> routes;
    for (Route route : plan.routes) {
        const List<TiledAxis>& axes = plan.gears[route.gear].tiling.axes;
        const auto lift = [&](const Places& places) {
            route.unlimited.insert(route.unlimited.end(), places.begin(), places.end());
        };
        for (const Dimension& dimension : plan.masking.dimensions) {
            if (axes.any([&](const TiledAxis& axis) { return axis.name == dimension.name; })) lift(dimension.places);
        }
        for (const DerivedSize& derived : plan.masking.derived) lift(derived.places);  // Their operands limit them.
        if (!axes.empty()) routes.insert(routes.begin(), route);
    }
    return routes;
}

// Each part is as long as a suitable route takes at the seams, given the request's sizes at the other places.
std::optional<Split> split_at(const Plan& plan, const List<Route>& routes, const Sizes& sizes, const Seams& seams,
                              bool (*suits)(int64_t least, int64_t most)) {
    const Place& first = seams.places[0];
    int64_t length = 0;
    for (const Route& route : routes) {
        const int64_t most = route.most[first.column];
        Sizes part = sizes;
        set_sizes(part, seams.places, most);
        if (suits(route.least[first.column], most) && takes(plan, route, part)) length = std::max(length, most);
    }
    const int64_t size = sizes[first.number];
    const bool splits = 0 < length && length < size && size <= seams.up_to && size / length <= max_parts;
    return splits && are_equal(sizes, seams.places) ? std::optional(Split{seams, length}) : std::nullopt;
}

std::optional<Split> split(const Plan& plan, const List<Route>& routes, const Sizes& sizes) {
    const auto any = [](int64_t, int64_t) { return true; };
    // Only where the dimension is masked has it been shown that its rows do not interact.
    const auto is_masked = [](int64_t least, int64_t most) { return least < most; };
    const auto is_one_row = [](int64_t, int64_t most) { return most == 1; };
    std::optional<Split> found;
    for (const PaddedAxis& axis : plan.padded_axes) {
        Seams seams{axis.places, {}, max_parts};
        for (const Crop& crop : axis.crops) seams.output_axes[crop.output] = crop.axis;
        if (!found && axis.splits) found = split_at(plan, routes, sizes, seams, any);
    }
    for (const Dimension& dimension : plan.masking.dimensions) {
        if (found || !dimension.splitting) continue;
        const Seams seams{dimension.places, dimension.splitting->output_axes, dimension.splitting->up_to};
        found = split_at(plan, routes, sizes, seams, is_masked);
    }
    for (const Seams& batch : plan.row_by_row) {
        if (!found) found = split_at(plan, routes, sizes, batch, is_one_row);
    }
    return found;
}

Tiled tiled(const Gear& gear, const RealSizes& real) {
    require_met(gear.tiling.requirements, real);
    return {&gear.tiling, real};
}

}  // namespace

int64_t size_at(const Tensors& feeds, const Place& place) {
    const Tensor& feed = feeds[place.input];
    if (place.axis >= 0) return static_cast<size_t>(place.axis) < feed.shape().size() ? feed.shape()[place.axis] : 0;
    const List<int64_t> values = elements<int64_t>(feed);
    return values.size() == 1 ? values[0] : 0;  // A switch of another size is refused for its shape.
}

Sizes sizes_of(const Plan& plan, const Tensors& feeds) {
    return plan.places.map([&](const Place& place) { return size_at(feeds, place); });
}

void set_sizes(Sizes& sizes, const Places& places, int64_t size) {
    for (const Place& place : places) sizes[place.number] = size;
}

RealSizes real_sizes(const Plan& plan, const Sizes& sizes) {
    RealSizes real;
    for (const Dimension& dimension : plan.masking.dimensions) real[dimension.name] = sizes[dimension.places[0].number];
    return real;
}

Switches switches_in(const Plan& plan, const Sizes& sizes) {
    Switches switches;
    for (const Place& place : plan.places) {
        if (place.axis < 0) switches[place.input] = sizes[place.number];
    }
    return switches;
}

Choice choose(const Plan& plan, const Sizes& sizes) {
    RealSizes real = real_sizes(plan, sizes);
    if (!is_consistent(plan, sizes, real)) return Miss{};
    if (const Route* route = first_fit(plan, plan.routes, sizes)) {
        const Gear& gear = plan.gears[route->gear];
        if (!gear.tiling.untiled.empty()) return tiled(gear, real);  // Only the prelude tells if its inner size fits.
        require_met(gear.masks.requirements, real);
        return Padded{route, std::move(real)};
    }
    if (const std::optional<Split> parts = split(plan, plan.routes, sizes)) return *parts;
    const List<Route> with_tiles = tiled_routes(plan);
    if (const Route* route = first_fit(plan, with_tiles, sizes)) return tiled(plan.gears[route->gear], real);
    if (const std::optional<Split> parts = split(plan, with_tiles, sizes)) return *parts;
    return choose_pieces(plan, sizes);
}

const Route* route_of_piece(const Plan& plan, Sizes sizes) {
    while (is_consistent(plan, sizes, real_sizes(plan, sizes))) {
        if (const Route* route = first_fit(plan, plan.routes, sizes)) {
            return first_unmet(plan.gears[route->gear].masks.requirements, real_sizes(plan, sizes)) ? nullptr : route;
        }
        const std::optional<Split> parts = split(plan, plan.routes, sizes);
        if (!parts) break;
        set_sizes(sizes, parts->seams.places, parts->length);
    }
    return nullptr;
}

}  // namespace gg
