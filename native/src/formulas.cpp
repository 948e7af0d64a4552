#include "formulas.h"

#include <algorithm>

#include "errors.h"

namespace gg {

int64_t value_of(const Formula& formula, const RealSizes& sizes) {
    using Kind = Formula::Kind;
    if (formula.operands.empty()) {
        return formula.kind == Kind::size ? sizes.at(static_cast<size_t>(formula.number)) : formula.number;
    }
    const int64_t left = value_of(formula.operands.front(), sizes);
    const int64_t right = value_of(formula.operands.back(), sizes);
    switch (formula.kind) {
        case Kind::add: return add(left, right);
        case Kind::multiply: return multiply(left, right);
        case Kind::divide: return floor_divide(left, right);
        case Kind::modulo: return modulo(left, right);
        case Kind::min: return std::min(left, right);
        default: return std::max(left, right);
    }
}

bool uses_only(const Formula& formula, size_t count) {
    if (formula.operands.empty()) {
        return formula.kind != Formula::Kind::size || static_cast<size_t>(formula.number) < count;
    }
    return uses_only(formula.operands.front(), count) && uses_only(formula.operands.back(), count);
}

const Requirement* first_unmet(const Requirements& requirements, const RealSizes& sizes) {
    const auto holds = [&](const Comparison& comparison) {
        const int64_t left = value_of(comparison.left, sizes);
        const int64_t right = value_of(comparison.right, sizes);
        return comparison.is_equality ? left == right : left <= right;
    };
    for (const Requirement& requirement : requirements) {
        if (std::none_of(requirement.any_of.begin(), requirement.any_of.end(), holds)) {
            return &requirement;
        }
    }
    return nullptr;
}

void refuse(const Requirement& unmet, const std::string& request) {
    fail(GG_NO_GEAR, "the model cannot run on ", request, ": ", unmet.message, " (at the node \"", unmet.node,
         "\"). Give inputs that the original model takes.");
}

void require(const Requirements& requirements, const RealSizes& sizes, const char* request) {
    if (const Requirement* unmet = first_unmet(requirements, sizes)) {
        refuse(*unmet, request);
    }
}

size_t choose_gear(int64_t size, const std::string& name, const std::vector<int64_t>& gears) {
    for (size_t position = 0; position < gears.size(); ++position) {
        if (size <= gears[position]) {
            return position;
        }
    }
    throw PastLastGear(text("this request needs ", size, " for the inner size \"", name, "\", whose gears are ",
                            show(gears), ". Compile a larger gear with --inner-dim, or send a shorter request."));
}

}  // namespace gg
