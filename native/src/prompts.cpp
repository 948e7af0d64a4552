// Choosing the pieces in which a long prompt goes through the gears, before any of them runs.
#include <set>

#include "router.h"

namespace gg {
namespace {

// In positions. A run reads all the weights however short it is, so a little padding beats many short runs.
constexpr double cost_of_a_run = 8;

struct Piece {
    int64_t length;
    Sizes sizes;
    const Route* route;
    double cost;  // For each real position.
};

std::set<int64_t> gear_lengths(const Plan& plan) {
    std::set<int64_t> lengths{1};
    for (const Route& route : plan.routes) {
        lengths.insert(std::max<int64_t>(route.most[plan.causal.places[0].column], 1));
    }
    return lengths;
}

std::optional<Piece> cheapest_piece(const Plan& plan, const Sizes& rest, int64_t most) {
    const Place& place = plan.causal.places[0];
    std::optional<Piece> best;
    for (const int64_t gear_length : gear_lengths(plan)) {
        const int64_t length = std::min(gear_length, most);
        Sizes sizes = rest;
        set_sizes(sizes, plan.causal.places, length);
        for (const Place& total : plan.causal.totals) {
            sizes[total.number] = add(rest[total.number], length - rest[place.number]);
        }
        if (const Route* route = route_of_piece(plan, sizes)) {
            const double cost = (route->most[place.column] + cost_of_a_run) / length;
            if (!best || cost < best->cost) best = {length, sizes, route, cost};
        }
    }
    return best;
}

// What a piece gives for the next one at a place of a carried input. None if only the run will tell.
std::optional<int64_t> carried_size(const Plan& plan, const Piece& piece, const Place& place) {
    const Gear& gear = plan.gears[piece.route->gear];
    const Carry* carry = plan.carry.find([&](const Carry& each) { return each.input == place.input; });
    if (carry == nullptr || gear.placeholders.has(carry->output)) return std::nullopt;
    const int64_t old_rows = gear.masks.appends.get(carry->output) == place.axis ? piece.sizes[place.number] : 0;
    if (gear.masks.outputs.has(carry->output)) {
        const std::optional<Formula>& size = gear.masks.outputs.at(carry->output)[place.axis];
        const RealSizes real = real_sizes(plan, piece.sizes);
        return size && is_known(*size, real) ? std::optional(add(old_rows, value_of(*size, real))) : std::nullopt;
    }
    const Shape& shape = gear.outputs.at(carry->output).shape;
    return !shape.empty() && shape[place.axis] >= 0 ? std::optional(add(old_rows, shape[place.axis])) : std::nullopt;
}

// Empty if a piece has no gear.
List<int64_t> piece_lengths(const Plan& plan, Sizes rest, const Turn& turn, int64_t most_at_first) {
    List<int64_t> lengths;
    for (int64_t left = rest[plan.causal.places[0].number], most = most_at_first; most > 0; most = left) {
        const std::optional<Piece> piece = cheapest_piece(plan, rest, most);
        if (!piece || lengths.size() == max_parts) return {};
        lengths.push_back(piece->length);
        left -= piece->length;
        for (const Place& place : plan.causal.pasts) {
            rest[place.number] = carried_size(plan, *piece, place).value_or(rest[place.number]);
        }
        for (const Place& place : plan.places) {
            if (place.axis < 0) rest[place.number] = turn.later.at(place.input);
        }
        set_sizes(rest, plan.causal.places, left);
    }
    return lengths;
}

}  // namespace

Choice choose_pieces(const Plan& plan, const Sizes& sizes) {
    const Turn* turn = plan.causal.turns.find([&](const Turn& each) { return each.first == switches_in(plan, sizes); });
    if (turn == nullptr) return Miss{};
    const int64_t whole = sizes[plan.causal.places[0].number];
    const int64_t longest = *gear_lengths(plan).rbegin();
    if (whole <= 1 || whole / longest > max_parts) return Miss{};
    // A gear bounds the cache before a piece. So the longest prompts fit only if their last piece is a full one.
    for (const int64_t most_at_first : {whole, whole % longest}) {
        const List<int64_t> lengths = piece_lengths(plan, sizes, *turn, most_at_first);
        if (!lengths.empty()) return Pieces{lengths, turn};
    }
    return Miss{};
}

}  // namespace gg
