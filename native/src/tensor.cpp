#include "tensor.h"

#include <onnxruntime_cxx_api.h>

#include <cmath>
#include <cstring>

namespace gg {
namespace {

constexpr uint64_t max_bytes = std::min<uint64_t>(uint64_t{1} << 36, PTRDIFF_MAX);
// By ONNX's number. 8 is a string.
constexpr std::array<std::string_view, 14> dtype_names{"",        "float32", "uint8",  "int8",  "uint16",
                                                       "int16",   "int32",   "int64",  "",      "bool",
                                                       "float16", "float64", "uint32", "uint64"};

// Calls `use` with a zero of the C type.
template <typename Use>
auto with_type(gg_dtype dtype, Use use) {
    switch (dtype) {
        case GG_FLOAT16: return use(Ort::Float16_t{});
        case GG_FLOAT32: return use(float{});
        case GG_FLOAT64: return use(double{});
        case GG_INT8: return use(int8_t{});
        case GG_INT16: return use(int16_t{});
        case GG_INT32: return use(int32_t{});
        case GG_INT64: return use(int64_t{});
        case GG_UINT16: return use(uint16_t{});
        case GG_UINT32: return use(uint32_t{});
        case GG_UINT64: return use(uint64_t{});
        default: return use(uint8_t{});  // A boolean too.
    }
}

size_t item_bytes(gg_dtype dtype) {
    return with_type(dtype, [](auto zero) { return sizeof zero; });
}

template <typename To, typename From>
To converted(From number) {
    if constexpr (std::is_same_v<From, Ort::Float16_t>) {
        return converted<To>(number.ToFloat());
    } else if constexpr (std::is_same_v<To, Ort::Float16_t>) {
        return To(static_cast<float>(number));
    } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
        using Limits = std::numeric_limits<To>;
        if (number >= static_cast<From>(Limits::max())) return Limits::max();
        if (number <= static_cast<From>(Limits::min())) return Limits::min();
        return std::isnan(number) ? 0 : static_cast<To>(std::nearbyint(number));
    } else {
        return static_cast<To>(number);
    }
}

void convert(gg_dtype from, const void* source, gg_dtype to, void* target, size_t count) {
    with_type(from, [&](auto from_zero) {
        const auto* first = static_cast<const decltype(from_zero)*>(source);
        with_type(to, [&](auto to_zero) {
            using To = decltype(to_zero);
            const auto as_boolean = [](auto number) { return converted<To>(converted<double>(number) != 0); };
            for (size_t at = 0; at < count; ++at) {
                static_cast<To*>(target)[at] = to == GG_BOOL ? as_boolean(first[at]) : converted<To>(first[at]);
            }
        });
    });
}

template <typename Number>
constexpr gg_dtype dtype_of = std::is_integral_v<Number> ? GG_INT64
                              : sizeof(Number) == 4      ? GG_FLOAT32
                                                         : GG_FLOAT64;

size_t count_of(const Shape& shape) { return bytes_of(GG_UINT8, shape); }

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
    uint64_t bytes = item_bytes(dtype);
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
    if (data == nullptr || reinterpret_cast<uintptr_t>(data) % item_bytes(dtype) != 0) *this = copy();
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
    const size_t item = item_bytes(to.dtype());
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

Tensor filled(const Shape& shape, const Tensor& scalar) {
    Tensor result(scalar.dtype(), shape);
    with_type(scalar.dtype(), [&](auto zero) {
        using T = decltype(zero);
        const T element = *reinterpret_cast<T*>(scalar.reshaped({}).data());
        std::fill_n(reinterpret_cast<T*>(result.data()), result.bytes() / sizeof(T), element);
    });
    return result;
}

Tensor transposed(const Tensor& tensor, size_t rows, size_t columns) {
    const Tensor source = tensor.dense();
    const size_t count = count_of(source.shape());
    require_intact(count == 0 || count % (rows * columns) == 0, source.shape(), " holds no whole matrices");
    Tensor result(source.dtype(), source.shape());
    with_type(source.dtype(), [&](auto zero) {
        const auto* from = reinterpret_cast<decltype(zero)*>(source.data());
        auto* to = reinterpret_cast<decltype(zero)*>(result.data());
        for (size_t start = 0; start < count; start += rows * columns) {
            for (size_t column = 0; column < columns; ++column) {
                for (size_t row = 0; row < rows; ++row) *to++ = from[start + row * columns + column];
            }
        }
    });
    return result;
}

template <typename Number>
List<Number> elements(const Tensor& tensor) {
    List<Number> numbers(count_of(tensor.shape()));
    convert(tensor.dtype(), tensor.dense().data(), dtype_of<Number>, numbers.data(), numbers.size());
    return numbers;
}

template <typename Number>
Tensor tensor_of(gg_dtype dtype, Shape shape, const List<Number>& numbers) {
    require_intact(numbers.size() == count_of(shape), numbers.size(), " numbers are to fill ", shape);
    Tensor result(dtype, std::move(shape));
    convert(dtype_of<Number>, numbers.data(), dtype, result.data(), numbers.size());
    return result;
}

template List<float> elements(const Tensor&);
template List<double> elements(const Tensor&);
template List<int64_t> elements(const Tensor&);
template Tensor tensor_of(gg_dtype, Shape, const List<double>&);
template Tensor tensor_of(gg_dtype, Shape, const List<int64_t>&);

Tensor cast(const Tensor& tensor, gg_dtype dtype) {
    if (tensor.dtype() == dtype) return tensor;
    Tensor result(dtype, tensor.shape());
    convert(tensor.dtype(), tensor.dense().data(), dtype, result.data(), count_of(tensor.shape()));
    return result;
}

Tensor scalar(gg_dtype dtype, int64_t number) { return tensor_of<int64_t>(dtype, {}, {number}); }

Tensor int64_vector(const List<int64_t>& numbers) {
    return tensor_of(GG_INT64, {static_cast<int64_t>(numbers.size())}, numbers);
}

int64_t integer_in(const Tensor& tensor) {
    const List<int64_t> numbers = elements<int64_t>(tensor);
    require(numbers.size() == 1, GG_RUN_FAILED, "a tensor of shape ", tensor.shape(),
            " stands where one number is needed");
    return numbers[0];
}

}  // namespace gg

std::ostream& operator<<(std::ostream& stream, gg_dtype dtype) { return stream << gg::dtype_names.at(dtype); }
