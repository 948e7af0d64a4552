// Tensors, and the one routine that copies elements between them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graphgear.h"

namespace gg {

using Shape = std::vector<int64_t>;

constexpr size_t max_rank = 64;

// None for a type without a C form. Names are numpy's.
std::optional<gg_dtype> dtype_named(const std::string& name);
std::optional<gg_dtype> dtype_numbered(int onnx_number);
const char* name_of(gg_dtype dtype);
size_t item_bytes(gg_dtype dtype);
// It throws if a size is negative, or if the tensor would be too large.
size_t bytes_of(gg_dtype dtype, const Shape& shape);
std::string show(const Shape& shape);

// Row-major elements. `data` always has the `bytes` that the type and the shape need. Copies share the elements.
class Tensor {
public:
    // It is filled with zeros.
    Tensor(gg_dtype dtype, Shape shape);
    // A view of memory that `owner` keeps alive, or else the caller. It throws unless `bytes` fits the shape.
    Tensor(gg_dtype dtype, Shape shape, void* data, size_t bytes, std::shared_ptr<void> owner = nullptr);

    gg_dtype dtype() const { return dtype_; }
    const Shape& shape() const { return shape_; }
    size_t rank() const { return shape_.size(); }
    std::byte* data() const { return data_; }
    size_t bytes() const { return bytes_; }
    size_t count() const { return bytes_ / item_bytes(dtype_); }

    // The result lasts as long as this tensor and `name`.
    gg_tensor view(const char* name) const;
    Tensor reshaped(Shape shape) const;
    Tensor copy() const;
    // Makes it safe to keep and to write to, by a copy if anything else refers to its elements.
    void unshare();

    // An element of a tensor of integers or booleans.
    int64_t integer_at(size_t position) const;
    // The only element.
    int64_t integer() const;

private:
    gg_dtype dtype_;
    Shape shape_;
    size_t bytes_;
    std::shared_ptr<void> owner_;
    std::byte* data_;
};

using Tensors = std::vector<Tensor>;

// Copies a box of these sizes. An empty start stands for the origin. It throws unless the box lies in both tensors.
void copy_box(const Tensor& from, const Shape& from_start, Tensor& to, const Shape& to_start, const Shape& sizes);
void zero_box(Tensor& to, const Shape& start, const Shape& sizes);

// These two give the tensor itself if it has that shape already.
Tensor box(const Tensor& tensor, const Shape& start, const Shape& sizes);
// Filled up at the end of each axis, with the scalar `filler` or with zeros.
Tensor padded(const Tensor& tensor, const Shape& shape, const Tensor* filler = nullptr);

// A `stop` past the end counts as the end.
Tensor span(const Tensor& tensor, size_t axis, int64_t start, int64_t stop);
Tensor concatenate(const Tensors& parts, size_t axis);
Tensor filled(const Tensor& scalar, const Shape& shape);

// A scalar. They throw if an integer type cannot hold the number.
Tensor from_integer(gg_dtype dtype, int64_t number);
Tensor from_real(gg_dtype dtype, double number);
Tensor int64_vector(const std::vector<int64_t>& numbers);

// Between float32 and float16, rounding to the nearest. What float16 cannot hold becomes infinite.
Tensor to_float16(const Tensor& tensor);
Tensor to_float32(const Tensor& tensor);
bool overflows_float16(const Tensor& tensor);

}  // namespace gg
