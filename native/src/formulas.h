// The values of a plan's formulas, and what follows from them.
#pragma once

#include "plan.h"

namespace gg {

int64_t value_of(const Formula& formula, const RealSizes& sizes);
// Whether it names only the first `count` sizes.
bool uses_only(const Formula& formula, size_t count);

// The first that these sizes fail, or null.
const Requirement* first_unmet(const Requirements& requirements, const RealSizes& sizes);
[[noreturn]] void refuse(const Requirement& unmet, const std::string& request);
void require(const Requirements& requirements, const RealSizes& sizes, const char* request);

// The position of the first gear that an inner size fits in. It throws `PastLastGear` if there is none.
size_t choose_gear(int64_t size, const std::string& name, const std::vector<int64_t>& gears);

}  // namespace gg
