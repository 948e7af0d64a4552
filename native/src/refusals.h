// Telling the caller why nothing serves a request.
#pragma once

#include "router.h"

namespace gg {

// As `choose`, but it gives a miss only if there is a fallback.
Choice choose_or_refuse(const Plan& plan, const Tensors& feeds);

}  // namespace gg
