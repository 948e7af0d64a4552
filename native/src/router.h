// Choosing how a request is served, by its sizes alone.
#pragma once

#include <variant>

#include "formulas.h"

namespace gg {

// A request's size at each of `Plan::places`.
using Sizes = List<int64_t>;

// No gear takes the request. It is run on the fallback, or refused.
struct Miss {};

// It is padded up to a gear, or else served by that gear's tiles.
struct Padded {
    const Route* route;
    RealSizes real;
};

struct Tiled {
    const Tiling* tiling;
    RealSizes real;
};

// It is too large on one dimension, and is served in parts of this length.
struct Split {
    Seams seams;
    int64_t length;
};

// It is too long on the causal dimension, and is served in pieces of these lengths.
struct Pieces {
    List<int64_t> lengths;
    const Turn* turn;
};

using Choice = std::variant<Miss, Padded, Tiled, Split, Pieces>;

// A request is served in at most so many parts or pieces.
constexpr int64_t max_parts = 1 << 16;

// An axis that the input lacks counts as 0.
int64_t size_at(const Tensors& feeds, const Place& place);
Sizes sizes_of(const Plan& plan, const Tensors& feeds);
void set_sizes(Sizes& sizes, const Places& places, int64_t size);
RealSizes real_sizes(const Plan& plan, const Sizes& sizes);
Switches switches_in(const Plan& plan, const Sizes& sizes);

// It throws if a gear takes these sizes, but the model cannot run on them.
Choice choose(const Plan& plan, const Sizes& sizes);

// Null if no gear serves the piece. Of a batch that is split, it is the route of the first part.
const Route* route_of_piece(const Plan& plan, Sizes sizes);
// In prompts.cpp. It gives a miss if some piece would have no gear, as when the cache cannot hold the prompt.
Choice choose_pieces(const Plan& plan, const Sizes& sizes);

}  // namespace gg
