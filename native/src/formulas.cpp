#include "formulas.h"

namespace gg {

bool is_known(const Formula& formula, const RealSizes& sizes) {
    if (formula.operands.empty()) return !formula.name || sizes.has(*formula.name);
    return is_known(formula.operands[0], sizes) && is_known(formula.operands[1], sizes);
}

int64_t value_of(const Formula& formula, const RealSizes& sizes) {
    if (!formula.name) return formula.number;
    const std::string& name = *formula.name;
    if (formula.operands.empty()) return sizes.at(name);
    const int64_t left = value_of(formula.operands[0], sizes);
    const int64_t right = value_of(formula.operands[1], sizes);
    if (name == "+") return add(left, right);
    if (name == "*") return multiply(left, right);
    if (name == "//") return floor_divide(left, right);
    if (name == "%") return modulo(left, right);
    require_intact(name == "min" || name == "max", "a formula has the operation ", name);
    return name == "min" ? std::min(left, right) : std::max(left, right);
}

const Requirement* first_unmet(const List<Requirement>& requirements, const RealSizes& sizes) {
    const auto holds = [&](const Comparison& comparison) {
        const int64_t left = value_of(comparison.left, sizes);
        const int64_t right = value_of(comparison.right, sizes);
        return comparison.relation == "<=" ? left <= right : left == right;
    };
    return requirements.find([&](const Requirement& requirement) { return !requirement.any_of.any(holds); });
}

void require_met(const List<Requirement>& requirements, const RealSizes& sizes, const char* subject) {
    const Requirement* unmet = first_unmet(requirements, sizes);
    if (unmet == nullptr) return;
    std::string shown;
    for (const auto& [name, size] : sizes) shown += text(", ", name, "=", size);
    throw Error(GG_NO_GEAR, text("the model cannot run on ", subject, shown, ": ", unmet->message, " (at the node \"",
                                 unmet->node, "\"). Give inputs that the original model takes."));
}

size_t choose_gear(const std::string& name, int64_t size, const Shape& gears) {
    for (size_t position = 0; position < gears.size(); ++position) {
        if (size <= gears[position]) return position;
    }
    throw PastLastGear(text("this request needs ", size, " for the inner size \"", name, "\", whose gears are ", gears,
                            ". Compile a larger gear with --inner-dim, or send a shorter request."));
}

}  // namespace gg
