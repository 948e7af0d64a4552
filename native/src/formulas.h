// The values of a plan's formulas, and what follows from them.
#pragma once

#include "plan.h"

namespace gg {

// A request's dimensions by name, and the inner sizes that are known so far.
using RealSizes = Table<std::string, int64_t>;

bool is_known(const Formula& formula, const RealSizes& sizes);
int64_t value_of(const Formula& formula, const RealSizes& sizes);

// The first that these sizes fail, or null.
const Requirement* first_unmet(const List<Requirement>& requirements, const RealSizes& sizes);
void require_met(const List<Requirement>& requirements, const RealSizes& sizes, const char* subject = "this request");

// The position of the first gear that an inner size fits in. It throws `PastLastGear` if there is none.
size_t choose_gear(const std::string& name, int64_t size, const Shape& gears);

}  // namespace gg
