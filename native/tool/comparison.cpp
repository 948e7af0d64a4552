#include "comparison.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <sstream>

namespace {

template <typename Element>
Element element(const Array& array, size_t index) {
    Element value{};
    std::memcpy(&value, &array.data[index * sizeof value], sizeof value);
    return value;
}

double from_half(uint16_t bits) {
    int exponent = (bits >> 10) & 31;
    int fraction = bits & 1023;
    double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
    if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
    return (bits >> 15) != 0 ? -magnitude : magnitude;
}

double float_at(const Array& array, size_t index) {
    if (array.dtype == GG_FLOAT16) return from_half(element<uint16_t>(array, index));
    return array.dtype == GG_FLOAT32 ? element<float>(array, index) : element<double>(array, index);
}

Comparison compare_floats(const Array& answer, const Array& recorded, size_t count, double tolerance) {
    double scale = 0;
    double largest = 0;
    size_t worst = 0;
    for (size_t index = 0; index < count; ++index) {
        double got = float_at(answer, index);
        double wanted = float_at(recorded, index);
        if (std::isnan(got) || std::isnan(wanted)) {
            return {false, "element " + std::to_string(index) + (std::isnan(got) ? " is NaN" : " was recorded as NaN")};
        }
        if (std::isfinite(wanted)) scale = std::max(scale, std::abs(wanted));
        if (got != wanted && std::abs(got - wanted) > largest) {
            largest = std::abs(got - wanted);
            worst = index;
        }
    }
    if (largest == 0) return {true, "equal"};
    // Zeros alone give no scale, so there the error is absolute.
    double error = scale > 0 ? largest / scale : largest;
    std::ostringstream finding;
    finding << "the error is " << error << ", at element " << worst << ": " << float_at(answer, worst) << " for "
            << float_at(recorded, worst);
    return {error <= tolerance, finding.str()};
}

std::string type_text(const Array& array) { return element_type(array.dtype).name + (" " + shape_text(array.shape)); }

}  // namespace

Comparison compare(const Array& answer, const Array& recorded, double tolerance) {
    if (answer.dtype != recorded.dtype || answer.shape != recorded.shape) {
        return {false, "it is " + type_text(answer) + ", but " + type_text(recorded) + " was recorded"};
    }
    const ElementType& type = element_type(answer.dtype);
    size_t count = answer.data.size() / type.bytes;
    if (type.kind == 'f') return compare_floats(answer, recorded, count, tolerance);
    size_t unequal = 0;
    for (size_t at = 0; at < answer.data.size(); at += type.bytes) {
        if (std::memcmp(&answer.data[at], &recorded.data[at], type.bytes) != 0) ++unequal;
    }
    if (unequal == 0) return {true, "equal"};
    return {false, std::to_string(unequal) + " of " + std::to_string(count) + " elements are not equal"};
}
