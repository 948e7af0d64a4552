// Following the plan's routes for one request.
#pragma once

#include <variant>

#include "plan.h"

namespace gg {

// No gear takes the request. It is run on the fallback, or refused.
struct Miss {};

// The request is padded up to a gear.
struct Padded {
    const Route* route;
    RealSizes real;
    const Tiling* tiling;  // If it is served by the gear's stages, and not by its code.
};

// The request is too large on one dimension, and is served in parts of this length.
struct Split {
    const Seams* seams;
    int64_t length;
};

// The request is too long on the causal dimension, and is served in pieces of these lengths.
struct Pieces {
    std::vector<int64_t> lengths;
    const Causal* causal;
    const Turn* turn;
};

using Choice = std::variant<Miss, Padded, Split, Pieces>;

// A request is served in at most so many parts or pieces.
constexpr int64_t max_parts = 1 << 16;

// None if an input has not the gears' rank.
std::optional<Sizes> sizes_of(const Plan& plan, const Tensors& feeds);
std::vector<int64_t> switches_of(const Plan& plan, const Tensors& feeds);
RealSizes real_sizes(const Plan& plan, const Sizes& sizes);
void set_sizes(Sizes& sizes, const Places& places, int64_t size);
std::string show_sizes(const Plan& plan, const Sizes& least, const Sizes& most);
bool is_placeholder_in(const Gear& gear, size_t output);

class Router {
public:
    explicit Router(const Plan& plan);

    // It throws if a gear takes these sizes, but the model cannot run on them.
    Choice choose(const Sizes& sizes) const;
    // Null if no gear serves the piece. For a batch that is split, the route of its first part.
    const Route* route_of_piece(Sizes sizes) const;

private:
    bool is_consistent(const Sizes& sizes, const RealSizes& real) const;
    Padded checked(Padded choice, const Sizes& sizes) const;
    std::optional<Split> split(const Sizes& sizes, const std::vector<Route>& routes) const;

    const Plan& plan_;
    // Those whose gears have tiles, largest first, and without a limit on the places that follow a tiled axis.
    std::vector<Route> tiled_routes_;
};

}  // namespace gg
