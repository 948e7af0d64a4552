// numpy's file format, versions 1 to 3. A damaged or unsupported file throws std::runtime_error.
#pragma once

#include <string>
#include <string_view>

#include "array.h"

Array parse_npy(std::string_view file);
Array read_npy(const std::string& path);
void write_npy(const std::string& path, const Array& array);
