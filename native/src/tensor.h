// Tensors, and the copying of their parts.
#pragma once

#include <memory>

#include "checked.h"

std::ostream& operator<<(std::ostream& stream, gg_dtype dtype);

namespace gg {

using Shape = List<int64_t>;

constexpr size_t max_rank = 64;

// By numpy's name, or by ONNX's number. None for a type that C lacks.
std::optional<gg_dtype> dtype_named(const std::string& name);
std::optional<gg_dtype> dtype_numbered(int number);
// These two throw if a size is negative, or if the tensor would be too large.
size_t bytes_of(gg_dtype dtype, const Shape& shape);
inline size_t count_of(const Shape& shape) { return bytes_of(GG_UINT8, shape); }

// Row-major elements, which copies of the tensor share.
//
// They lie in the leading corner of a buffer, whose shape is the room. Most tensors are dense: they fill their room.
// One that was padded has spare room, which holds zeros. A cache gains its rows there without being moved.
class Tensor {
public:
    Tensor() : Tensor(GG_FLOAT32, {0}) {}
    // It is filled with zeros.
    Tensor(gg_dtype dtype, Shape shape);
    // A view of memory that `owner` keeps alive, or else the caller. It throws unless `bytes` fits the shape.
    Tensor(gg_dtype dtype, Shape shape, const void* data, size_t bytes, const std::shared_ptr<void>& owner = nullptr);

    gg_dtype dtype() const { return dtype_; }
    const Shape& shape() const { return shape_; }
    const Shape& room() const { return room_.empty() ? shape_ : room_; }
    std::byte* data() const { return data_.get(); }
    size_t bytes() const { return bytes_of(dtype_, shape_); }
    // Of a dense tensor. The result lasts as long as this one and `name`.
    gg_tensor view(const char* name) const { return {name, dtype_, shape_.size(), shape_.data(), data(), bytes()}; }
    bool owns_memory() const { return data_.use_count() > 0; }

    Tensor copy() const;
    Tensor dense() const { return room_.empty() ? *this : copy(); }
    Tensor reshaped(Shape shape) const;
    // Makes it dense, and copies its elements if anything else refers to them.
    void unshare();

    // Moves it into a buffer of this shape, unless it lies in one, and gives that whole buffer.
    Tensor pad_to(const Shape& room);
    // These three write into the spare room, if there is any.
    void append(const Tensor& rows, size_t axis);
    void truncate(size_t axis, int64_t length);
    void zero_spare_room();

private:
    Tensor resized(Shape shape) const;
    void zero(size_t axis, int64_t start, int64_t stop);

    gg_dtype dtype_;
    Shape shape_;
    Shape room_;  // Empty if it is dense.
    std::shared_ptr<std::byte> data_;
};

using Tensors = List<Tensor>;

// An empty start stands for the origin. It throws unless the box lies in both tensors.
void copy_box(const Tensor& from, const Shape& from_start, const Tensor& to, const Shape& to_start, const Shape& sizes);
// These give dense tensors. A `stop` past the end counts as the end.
Tensor box(const Tensor& tensor, const Shape& start, const Shape& sizes);
Tensor slice(const Tensor& tensor, size_t axis, int64_t start, int64_t stop);
Tensor concatenate(const Tensors& parts, size_t axis);

}  // namespace gg
