// Compares an answer with the one that was recorded.
#pragma once

#include <string>

#include "array.h"

struct Comparison {
    bool agrees;
    std::string finding;
};

// A float's error is a share of the largest finite magnitude in `recorded`. Other types must be equal. NaN never
// agrees.
Comparison compare(const Array& answer, const Array& recorded, double tolerance);
