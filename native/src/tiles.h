// Serving one request in tiles. A stage runs only as far as the next piece of the answer needs it.
#pragma once

#include <functional>

#include "executor.h"
#include "formulas.h"

namespace gg {

using OnPiece = std::function<void(Tensors)>;

Tensors run_tiles(const Executor& executor, const Tiling& tiling, const Tensors& feeds, const RealSizes& sizes);
// There is only one piece unless each output lies along a tiled axis.
void stream_tiles(const Executor& executor, const Tiling& tiling, const Tensors& feeds, const RealSizes& sizes,
                  const OnPiece& on_piece);

}  // namespace gg
