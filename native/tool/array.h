// The arrays that graphgear-run reads, writes and compares.
#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "graphgear.h"

// Row-major and little-endian.
struct Array {
    gg_dtype dtype = GG_FLOAT32;
    std::vector<int64_t> shape;
    std::vector<char> data;
};

struct ElementType {
    gg_dtype dtype;
    char kind;  // numpy's letter.
    size_t bytes;
    const char* name;
};

inline constexpr std::array<ElementType, 12> element_types = {{
    {GG_BOOL, 'b', 1, "bool"},
    {GG_INT8, 'i', 1, "int8"},
    {GG_INT16, 'i', 2, "int16"},
    {GG_INT32, 'i', 4, "int32"},
    {GG_INT64, 'i', 8, "int64"},
    {GG_UINT8, 'u', 1, "uint8"},
    {GG_UINT16, 'u', 2, "uint16"},
    {GG_UINT32, 'u', 4, "uint32"},
    {GG_UINT64, 'u', 8, "uint64"},
    {GG_FLOAT16, 'f', 2, "float16"},
    {GG_FLOAT32, 'f', 4, "float32"},
    {GG_FLOAT64, 'f', 8, "float64"},
}};

inline const ElementType& element_type(gg_dtype dtype) {
    for (const ElementType& type : element_types) {
        if (type.dtype == dtype) return type;
    }
    throw std::runtime_error("numpy has no type for ONNX's type " + std::to_string(dtype));
}

inline Array copy_of(const gg_tensor& tensor) {
    const char* data = static_cast<const char*>(tensor.data);
    return {tensor.dtype, {tensor.shape, tensor.shape + tensor.rank}, {data, data + tensor.bytes}};
}

inline gg_tensor view_of(Array& array, const char* name) {
    return {name, array.dtype, array.shape.size(), array.shape.data(), array.data.data(), array.data.size()};
}

// As Python writes a tuple.
inline std::string shape_text(const std::vector<int64_t>& shape) {
    std::string text;
    for (int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
    return "(" + text + (shape.size() == 1 ? ",)" : ")");
}
