// A prompt that is too long for any gear: choosing its pieces before any of them runs, and cutting them.
#pragma once

#include "router.h"

namespace gg {

// A miss if some piece would have no gear, as when the cache cannot hold the prompt.
Choice choose_pieces(const Plan& plan, const Router& router, const Sizes& sizes);

// The feeds of the piece from `start` to `stop`. The carried inputs are left as they are.
Tensors cut_piece(const Plan& plan, const Pieces& pieces, const Tensors& feeds, int64_t start, int64_t stop);

}  // namespace gg
