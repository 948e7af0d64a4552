#include "prompts.h"

#include <algorithm>
#include <set>

#include "errors.h"
#include "formulas.h"

namespace gg {
namespace {

// In positions. A run reads all the weights however short it is, so a little padding beats many short runs.
constexpr double cost_of_a_run = 8;

struct Piece {
    Sizes sizes;
    const Route* route;
};

class PieceChooser {
public:
    PieceChooser(const Plan& plan, const Causal& causal, const Router& router)
        : plan_(plan), causal_(causal), router_(router), place_(causal.places[0]) {
        for (const Route& route : plan.routes) {
            gear_lengths_.insert(std::max<int64_t>(route.most[place_], 1));
        }
    }

    Choice choose(const Sizes& sizes) const {
        const std::vector<int64_t> switches(sizes.end() - static_cast<ptrdiff_t>(plan_.switches.size()), sizes.end());
        const auto turn = std::find_if(causal_.turns.begin(), causal_.turns.end(),
                                       [&](const Turn& each) { return each.first == switches; });
        const int64_t whole = sizes[place_];
        const int64_t longest = *gear_lengths_.rbegin();
        if (turn == causal_.turns.end() || whole <= 1 || whole / longest > max_parts) {
            return Miss{};
        }
        // A gear bounds the cache before a piece. So the longest prompts fit only if their last piece is a full one.
        for (const int64_t most_at_first : {whole, whole % longest}) {
            if (std::vector<int64_t> found = lengths(sizes, *turn, most_at_first); !found.empty()) {
                return Pieces{std::move(found), &causal_, &*turn};
            }
        }
        return Miss{};
    }

private:
    std::vector<int64_t> lengths(Sizes rest, const Turn& turn, int64_t most_at_first) const {
        std::vector<int64_t> found;
        while (rest[place_] > 0) {
            const std::optional<Piece> piece = best_piece(rest, found.empty() ? most_at_first : rest[place_]);
            if (!piece || found.size() == max_parts) {
                return {};
            }
            found.push_back(piece->sizes[place_]);
            set_sizes(rest, causal_.places, subtract(rest[place_], found.back()));
            carry_sizes(*piece, rest);
            std::copy_backward(turn.later.begin(), turn.later.end(), rest.end());
        }
        return found;
    }

    // The one that costs least for each real position.
    std::optional<Piece> best_piece(const Sizes& rest, int64_t most) const {
        std::optional<Piece> best;
        double least_cost = 0;
        for (const int64_t gear_length : gear_lengths_) {
            const int64_t length = std::min(gear_length, most);
            Piece piece{rest, nullptr};
            set_sizes(piece.sizes, causal_.places, length);
            for (const Place place : causal_.totals) {
                piece.sizes[place] = subtract(rest[place], rest[place_] - length);
            }
            piece.route = length > 0 ? router_.route_of_piece(piece.sizes) : nullptr;
            if (piece.route == nullptr) {
                continue;
            }
            const double cost =
                (static_cast<double>(piece.route->most[place_]) + cost_of_a_run) / static_cast<double>(length);
            if (!best || cost < least_cost) {
                best = std::move(piece);
                least_cost = cost;
            }
        }
        return best;
    }

    // Sets the sizes that the next piece is given on the free axes of the carried inputs.
    void carry_sizes(const Piece& piece, Sizes& next) const {
        const Gear& gear = plan_.gears[piece.route->gear];
        const RealSizes real = real_sizes(plan_, piece.sizes);
        for (const Place place : causal_.pasts) {
            const InputAxis& where = plan_.places[place];
            for (const Carry& carry : plan_.carry) {
                if (carry.input != where.input || is_placeholder_in(gear, carry.output)) {
                    continue;
                }
                if (const std::optional<int64_t> size = output_size(gear, carry.output, where.axis.value_or(0), real)) {
                    const bool appends = gear.masks && gear.masks->appends[carry.output] == where.axis;
                    next[place] = add(appends ? piece.sizes[place] : 0, *size);
                }
            }
        }
    }

    // None if only the run will tell.
    std::optional<int64_t> output_size(const Gear& gear, size_t output, size_t axis, const RealSizes& real) const {
        if (plan_.masking && gear.masks && axis < gear.masks->outputs[output].size()) {
            const std::optional<Formula>& size = gear.masks->outputs[output][axis];
            return size && uses_only(*size, plan_.masking->dimensions.size()) ? std::optional(value_of(*size, real))
                                                                              : std::nullopt;
        }
        const Shape& shape = gear.outputs[output];
        return axis < shape.size() && shape[axis] != varies ? std::optional(shape[axis]) : std::nullopt;
    }

    const Plan& plan_;
    const Causal& causal_;
    const Router& router_;
    Place place_;
    std::set<int64_t> gear_lengths_{1};
};

}  // namespace

Choice choose_pieces(const Plan& plan, const Router& router, const Sizes& sizes) {
    return plan.causal ? PieceChooser(plan, *plan.causal, router).choose(sizes) : Miss{};
}

Tensors cut_piece(const Plan& plan, const Pieces& pieces, const Tensors& feeds, int64_t start, int64_t stop) {
    const Causal& causal = *pieces.causal;
    const auto size_at = [&](Place place) {
        return feeds[plan.places[place].input].shape().at(plan.places[place].axis.value_or(0));
    };
    Tensors piece = feeds;
    const auto cut = [&](Place place, int64_t from, int64_t to) {
        const auto& [input, axis] = plan.places[place];
        piece[input] = span(piece[input], axis.value_or(0), from, to);
    };
    for (const Place place : causal.places) {
        cut(place, start, stop);
    }
    for (const Place place : causal.totals) {
        cut(place, 0, size_at(place) - (size_at(causal.places[0]) - stop));
    }
    for (size_t number = 0; start > 0 && number < plan.switches.size(); ++number) {
        Tensor& value = piece[plan.places[plan.switches[number]].input];
        value = filled(from_integer(value.dtype(), pieces.turn->later[number]), value.shape());
    }
    return piece;
}

}  // namespace gg
