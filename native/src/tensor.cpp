#include "tensor.h"

#include <array>
#include <cstdlib>
#include <cstring>

namespace gg {
namespace {

constexpr uint64_t max_bytes = std::min<uint64_t>(uint64_t{1} << 36, PTRDIFF_MAX);
// Both are by ONNX's number. 8 is a string.
constexpr std::array<size_t, 14> item_bytes{0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8};
constexpr std::array<std::string_view, 14> dtype_names{"",        "float32", "uint8",  "int8",  "uint16",
                                                       "int16",   "int32",   "int64",  "",      "bool",
                                                       "float16", "float64", "uint32", "uint64"};

void require_box(const Shape& shape, const Shape& start, const Shape& sizes) {
    bool fits = sizes.size() == shape.size();
    for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
        const int64_t first = start.empty() ? 0 : start[axis];
        fits = first >= 0 && sizes[axis] >= 0 && sizes[axis] <= shape[axis] - first;
    }
    require(fits, GG_RUN_FAILED, "a part of shape ", sizes, " at ", start, " lies outside ", shape);
}

// The position of the first element in one row of a box. The rows are numbered over the first `outer` axes.
int64_t row_start(const Shape& room, const Shape& start, const Shape& sizes, size_t outer, int64_t row) {
    int64_t position = 0;
    int64_t stride = 1;
    for (size_t axis = sizes.size(); axis-- > 0;) {
        position += start.empty() ? 0 : start[axis] * stride;
        if (axis < outer) {
            position += row % sizes[axis] * stride;
            row /= sizes[axis];
        }
        stride *= room[axis];
    }
    return position;
}

Shape with_size(Shape shape, size_t axis, int64_t size) {
    shape[axis] = size;
    return shape;
}

Shape start_at(const Tensor& tensor, size_t axis, int64_t position) {
    return with_size(Shape(tensor.shape().size()), axis, position);
}

}  // namespace

std::optional<gg_dtype> dtype_numbered(int number) {
    const bool is_known = static_cast<size_t>(number) < dtype_names.size() && !dtype_names[number].empty();
    return is_known ? std::optional(static_cast<gg_dtype>(number)) : std::nullopt;
}

std::optional<gg_dtype> dtype_named(const std::string& name) {
    return dtype_numbered(std::find(dtype_names.begin(), dtype_names.end(), name) - dtype_names.begin());
}

size_t bytes_of(gg_dtype dtype, const Shape& shape) {
    uint64_t bytes = item_bytes[dtype];
    for (const int64_t size : shape) {
        // The other sizes of an empty tensor are bounded too, as loops and onnxruntime go by them.
        const bool overflows = __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes);
        require(size >= 0 && !overflows && bytes <= max_bytes && shape.size() <= max_rank, GG_RUN_FAILED, "the shape ",
                shape, " is negative or too large");
    }
    return shape.has(0) ? 0 : bytes;
}

Tensor::Tensor(gg_dtype dtype, Shape shape) : dtype_(dtype), shape_(std::move(shape)) {
    data_.reset(static_cast<std::byte*>(std::calloc(std::max<size_t>(bytes(), 1), 1)), std::free);
    require(data_ != nullptr, GG_NO_MEMORY, "there is no memory for a tensor of shape ", shape_);
}

Tensor::Tensor(gg_dtype dtype, Shape shape, const void* data, size_t bytes, const std::shared_ptr<void>& owner)
    : dtype_(dtype), shape_(std::move(shape)), data_(owner, static_cast<std::byte*>(const_cast<void*>(data))) {
    const size_t needed = this->bytes();
    const size_t given = data == nullptr ? 0 : bytes;
    require(given == needed, GG_RUN_FAILED, dtype, shape_, " needs ", needed, " bytes, and has ", given);
    // A backend may need a pointer, and one that is aligned.
    if (data == nullptr || reinterpret_cast<uintptr_t>(data) % item_bytes[dtype] != 0) *this = copy();
}

Tensor Tensor::copy() const {
    Tensor result(dtype_, shape_);
    copy_box(*this, {}, result, {}, shape_);
    return result;
}

Tensor Tensor::reshaped(Shape shape) const {
    const Tensor source = dense();
    return {dtype_, std::move(shape), source.data(), bytes(), source.data_};
}

void Tensor::unshare() {
    if (!room_.empty() || data_.use_count() != 1) *this = copy();
}

Tensor Tensor::pad_to(const Shape& shape) {
    if (shape != room()) {
        const Tensor buffer(dtype_, shape);
        copy_box(*this, {}, buffer, {}, shape_);
        *this = buffer.resized(shape_);
    }
    return resized(shape);
}

void Tensor::append(const Tensor& rows, size_t axis) {
    const int64_t start = shape_[axis];
    const int64_t count = rows.shape_[axis];
    if (start + count > room()[axis] || rows.shape_ != with_size(shape_, axis, count)) {
        *this = concatenate({*this, rows}, axis);
        return;
    }
    *this = resized(with_size(shape_, axis, start + count));
    copy_box(rows, {}, *this, start_at(rows, axis, start), rows.shape_);
}

void Tensor::truncate(size_t axis, int64_t length) {
    if (room_.empty()) *this = copy();  // Its elements may be a constant's.
    zero(axis, length, shape_[axis]);
    *this = resized(with_size(shape_, axis, length));
}

void Tensor::zero_spare_room() {
    for (size_t axis = 0; axis < room_.size(); ++axis) zero(axis, shape_[axis], room_[axis]);
}

void Tensor::zero(size_t axis, int64_t start, int64_t stop) {
    const Tensor zeros(dtype_, with_size(room(), axis, stop - start));
    copy_box(zeros, {}, resized(room()), start_at(zeros, axis, start), zeros.shape_);
}

// Another corner of the same buffer.
Tensor Tensor::resized(Shape shape) const {
    require_box(room(), {}, shape);
    Tensor result = *this;
    result.room_ = shape == room() ? Shape() : room();
    result.shape_ = std::move(shape);
    return result;
}

void copy_box(const Tensor& from, const Shape& from_start, const Tensor& to, const Shape& to_start,
              const Shape& sizes) {
    require(from.dtype() == to.dtype(), GG_RUN_FAILED, "a tensor is ", from.dtype(), ", not ", to.dtype());
    require_box(from.shape(), from_start, sizes);
    require_box(to.shape(), to_start, sizes);
    const size_t item = item_bytes[to.dtype()];
    // A row takes in the last axes, as far as they are whole in both buffers.
    size_t outer = sizes.size();
    size_t row_bytes = item;
    for (bool is_whole = true; is_whole && outer > 0;) {
        row_bytes *= sizes[--outer];
        is_whole = sizes[outer] == from.room()[outer] && sizes[outer] == to.room()[outer];
    }
    const int64_t rows = row_bytes == 0 ? 0 : bytes_of(to.dtype(), sizes) / row_bytes;
    for (int64_t row = 0; row < rows; ++row) {
        std::memmove(to.data() + row_start(to.room(), to_start, sizes, outer, row) * item,
                     from.data() + row_start(from.room(), from_start, sizes, outer, row) * item, row_bytes);
    }
}

Tensor box(const Tensor& tensor, const Shape& start, const Shape& sizes) {
    require_box(tensor.shape(), start, sizes);
    if (sizes == tensor.shape()) return tensor.dense();
    Tensor result(tensor.dtype(), sizes);
    copy_box(tensor, start, result, {}, sizes);
    return result;
}

Tensor slice(const Tensor& tensor, size_t axis, int64_t start, int64_t stop) {
    stop = std::clamp<int64_t>(stop, 0, tensor.shape()[axis]);
    start = std::clamp<int64_t>(start, 0, stop);
    return box(tensor, start_at(tensor, axis, start), with_size(tensor.shape(), axis, stop - start));
}

Tensor concatenate(const Tensors& parts, size_t axis) {
    const Shape& first = parts[0].shape();
    int64_t length = 0;
    for (const Tensor& part : parts) {
        require(with_size(part.shape(), axis, first[axis]) == first, GG_RUN_FAILED, "cannot join ", first, " and ",
                part.shape(), " on axis ", axis);
        length = add(length, part.shape()[axis]);
    }
    Tensor result(parts[0].dtype(), with_size(first, axis, length));
    Shape start(first.size());
    for (const Tensor& part : parts) {
        copy_box(part, {}, result, start, part.shape());
        start[axis] += part.shape()[axis];
    }
    return result;
}

}  // namespace gg

std::ostream& operator<<(std::ostream& stream, gg_dtype dtype) { return stream << gg::dtype_names.at(dtype); }
