#include "tensor.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "errors.h"

namespace gg {
namespace {

struct ElementType {
    gg_dtype dtype;
    const char* name;
    size_t bytes;
};

constexpr std::array<ElementType, 12> element_types{{
    {GG_FLOAT32, "float32", 4},
    {GG_INT64, "int64", 8},
    {GG_BOOL, "bool", 1},
    {GG_FLOAT16, "float16", 2},
    {GG_FLOAT64, "float64", 8},
    {GG_INT8, "int8", 1},
    {GG_INT16, "int16", 2},
    {GG_INT32, "int32", 4},
    {GG_UINT8, "uint8", 1},
    {GG_UINT16, "uint16", 2},
    {GG_UINT32, "uint32", 4},
    {GG_UINT64, "uint64", 8},
}};

constexpr uint64_t max_bytes = std::min<uint64_t>(uint64_t{1} << 36, PTRDIFF_MAX);

const ElementType& element_type(gg_dtype dtype) {
    for (const ElementType& type : element_types) {
        if (type.dtype == dtype) {
            return type;
        }
    }
    fail(GG_BAD_ARGUMENT, "a tensor has an unknown type");
}

// Calls `visit` with a zero of the C type. A boolean counts as a byte.
template <typename Visit>
auto with_integer_type(gg_dtype dtype, Visit visit) {
    switch (dtype) {
        case GG_INT8: return visit(int8_t{});
        case GG_INT16: return visit(int16_t{});
        case GG_INT32: return visit(int32_t{});
        case GG_INT64: return visit(int64_t{});
        case GG_BOOL:
        case GG_UINT8: return visit(uint8_t{});
        case GG_UINT16: return visit(uint16_t{});
        case GG_UINT32: return visit(uint32_t{});
        case GG_UINT64: return visit(uint64_t{});
        default: fail(GG_RUN_FAILED, "a tensor of ", name_of(dtype), " stands where an integer is needed");
    }
}

template <typename T>
T load(const void* elements, size_t position = 0) {
    T value;
    std::memcpy(&value, static_cast<const std::byte*>(elements) + position * sizeof(T), sizeof(T));
    return value;
}

template <typename T>
Tensor scalar(gg_dtype dtype, T value) {
    return Tensor(dtype, {}, &value, sizeof value).copy();
}

void require_dtype(const Tensor& tensor, gg_dtype dtype) {
    if (tensor.dtype() != dtype) {
        fail(GG_RUN_FAILED, "a tensor is ", name_of(tensor.dtype()), ", not ", name_of(dtype));
    }
}

void require_axis(const Tensor& tensor, size_t axis) {
    if (axis >= tensor.rank()) {
        fail(GG_RUN_FAILED, "a tensor of shape ", show(tensor.shape()), " has no axis ", axis);
    }
}

void require_box(const Shape& shape, const Shape& start, const Shape& sizes) {
    bool fits = sizes.size() == shape.size() && (start.empty() || start.size() == shape.size());
    for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
        const int64_t first = start.empty() ? 0 : start[axis];
        fits = first >= 0 && sizes[axis] >= 0 && sizes[axis] <= shape[axis] - first;
    }
    if (!fits) {
        fail(GG_RUN_FAILED, "a part of shape ", show(sizes), " at ", show(start), " lies outside ", show(shape));
    }
}

// Where one row of a box begins, in bytes. The rows are numbered over the first `outer` axes.
size_t row_offset(const Tensor& tensor, const Shape& start, const Shape& sizes, size_t outer, int64_t row) {
    int64_t offset = 0;
    int64_t stride = 1;
    for (size_t axis = sizes.size(); axis-- > 0;) {
        int64_t position = start.empty() ? 0 : start[axis];
        if (axis < outer) {
            position += row % sizes[axis];
            row /= sizes[axis];
        }
        offset += position * stride;
        stride *= tensor.shape()[axis];
    }
    return static_cast<size_t>(offset) * item_bytes(tensor.dtype());
}

// The one routine that writes into a part of a tensor. It writes zeros if there is no `from`.
void write_box(const Tensor* from, const Shape& from_start, Tensor& to, const Shape& to_start, const Shape& sizes) {
    require_box(to.shape(), to_start, sizes);
    if (from != nullptr) {
        require_dtype(*from, to.dtype());
        require_box(from->shape(), from_start, sizes);
    }
    // The box lies in both tensors, so unless it is empty, no product below is larger than their bytes.
    const size_t bytes = bytes_of(to.dtype(), sizes);
    if (bytes == 0) {
        return;
    }
    // A row takes in the last axes, as far as they are whole in both tensors.
    size_t outer = sizes.size();
    size_t row_bytes = item_bytes(to.dtype());
    for (bool is_whole = true; is_whole && outer > 0;) {
        const int64_t size = sizes[--outer];
        row_bytes *= static_cast<size_t>(size);
        is_whole = size == to.shape()[outer] && (from == nullptr || size == from->shape()[outer]);
    }
    const auto rows = static_cast<int64_t>(bytes / row_bytes);
    for (int64_t row = 0; row < rows; ++row) {
        std::byte* target = to.data() + row_offset(to, to_start, sizes, outer, row);
        if (from == nullptr) {
            std::memset(target, 0, row_bytes);
        } else {
            std::memmove(target, from->data() + row_offset(*from, from_start, sizes, outer, row), row_bytes);
        }
    }
}

constexpr uint32_t exponent_shift = (127U - 15U) << 23U;  // From float16's bias to float32's.
constexpr float least_infinite_half = 65520;

uint16_t half_of(float number) {
    const uint32_t sign = (load<uint32_t>(&number) >> 16U) & 0x8000U;
    const float size = std::fabs(number);
    uint32_t half = 0;
    if (std::isnan(size)) {
        half = 0x7e00;
    } else if (size >= least_infinite_half) {
        half = 0x7c00;
    } else if (size < 0x1p-14F) {
        half = static_cast<uint32_t>(std::nearbyint(size * 0x1p24F));
    } else {
        const uint32_t bits = load<uint32_t>(&size) - exponent_shift;
        half = (bits + 0xfffU + ((bits >> 13U) & 1U)) >> 13U;  // A tie goes to the even neighbour.
    }
    return static_cast<uint16_t>(sign | half);
}

float float_of(uint16_t half) {
    const uint32_t rest = half & 0x7fffU;
    const uint32_t bits = (rest << 13U) + (rest >= 0x7c00 ? 2 * exponent_shift : exponent_shift);
    const float size = rest < 0x400 ? static_cast<float>(rest) * 0x1p-24F : load<float>(&bits);
    return rest == half ? size : -size;
}

template <typename From, typename To>
Tensor converted(const Tensor& tensor, gg_dtype from, gg_dtype to, To (*convert)(From)) {
    require_dtype(tensor, from);
    Tensor result(to, tensor.shape());
    for (size_t position = 0, count = tensor.count(); position < count; ++position) {
        const To value = convert(load<From>(tensor.data(), position));
        std::memcpy(result.data() + position * sizeof value, &value, sizeof value);
    }
    return result;
}

}  // namespace

std::optional<gg_dtype> dtype_named(const std::string& name) {
    for (const ElementType& type : element_types) {
        if (name == type.name) {
            return type.dtype;
        }
    }
    return std::nullopt;
}

std::optional<gg_dtype> dtype_numbered(int onnx_number) {
    for (const ElementType& type : element_types) {
        if (onnx_number == static_cast<int>(type.dtype)) {
            return type.dtype;
        }
    }
    return std::nullopt;
}

const char* name_of(gg_dtype dtype) { return element_type(dtype).name; }

size_t item_bytes(gg_dtype dtype) { return element_type(dtype).bytes; }

size_t bytes_of(gg_dtype dtype, const Shape& shape) {
    if (shape.size() > max_rank) {
        fail(GG_BAD_ARGUMENT, "a tensor has more than ", max_rank, " axes");
    }
    uint64_t bytes = item_bytes(dtype);
    bool is_empty = false;
    for (const int64_t size : shape) {
        if (size < 0) {
            fail(GG_BAD_ARGUMENT, "the shape ", show(shape), " has a negative size");
        }
        // The other sizes of an empty tensor are bounded too, as loops and onnxruntime go by them.
        is_empty = is_empty || size == 0;
        if (__builtin_mul_overflow(bytes, std::max<uint64_t>(size, 1), &bytes) || bytes > max_bytes) {
            fail(GG_NO_MEMORY, "a tensor of shape ", show(shape), " is too large");
        }
    }
    return is_empty ? 0 : static_cast<size_t>(bytes);
}

std::string show(const Shape& shape) {
    std::string sizes;
    for (const int64_t size : shape) {
        sizes += text(sizes.empty() ? "" : ", ", size);
    }
    return "[" + sizes + "]";
}

Tensor::Tensor(gg_dtype dtype, Shape shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      bytes_(bytes_of(dtype, shape_)),
      owner_(std::calloc(std::max<size_t>(bytes_, 1), 1), std::free),
      data_(static_cast<std::byte*>(owner_.get())) {
    if (data_ == nullptr) {
        fail(GG_NO_MEMORY, "there is no memory for a tensor of shape ", show(shape_));
    }
}

Tensor::Tensor(gg_dtype dtype, Shape shape, void* data, size_t bytes, std::shared_ptr<void> owner)
    : dtype_(dtype),
      shape_(std::move(shape)),
      bytes_(bytes_of(dtype, shape_)),
      owner_(std::move(owner)),
      data_(static_cast<std::byte*>(data)) {
    if (bytes != bytes_ || (data == nullptr && bytes > 0)) {
        fail(GG_BAD_ARGUMENT, "a tensor of ", name_of(dtype), show(shape_), " needs ", bytes_, " bytes, and has ",
             data == nullptr ? 0 : bytes);
    }
}

gg_tensor Tensor::view(const char* name) const { return {name, dtype_, rank(), shape_.data(), data_, bytes_}; }

Tensor Tensor::reshaped(Shape shape) const { return {dtype_, std::move(shape), data_, bytes_, owner_}; }

Tensor Tensor::copy() const {
    Tensor result(dtype_, shape_);
    copy_box(*this, {}, result, {}, shape_);
    return result;
}

void Tensor::unshare() {
    if (owner_.use_count() != 1) {
        *this = copy();
    }
}

int64_t Tensor::integer_at(size_t position) const {
    if (position >= count()) {
        fail(GG_RUN_FAILED, "a tensor of shape ", show(shape_), " has no element ", position);
    }
    return with_integer_type(dtype_,
                             [&](auto zero) { return static_cast<int64_t>(load<decltype(zero)>(data_, position)); });
}

int64_t Tensor::integer() const {
    if (count() != 1) {
        fail(GG_RUN_FAILED, "a tensor of shape ", show(shape_), " stands where one number is needed");
    }
    return integer_at(0);
}

void copy_box(const Tensor& from, const Shape& from_start, Tensor& to, const Shape& to_start, const Shape& sizes) {
    write_box(&from, from_start, to, to_start, sizes);
}

void zero_box(Tensor& to, const Shape& start, const Shape& sizes) { write_box(nullptr, {}, to, start, sizes); }

Tensor box(const Tensor& tensor, const Shape& start, const Shape& sizes) {
    require_box(tensor.shape(), start, sizes);
    if (sizes == tensor.shape()) {
        return tensor;
    }
    Tensor result(tensor.dtype(), sizes);
    copy_box(tensor, start, result, {}, sizes);
    return result;
}

Tensor padded(const Tensor& tensor, const Shape& shape, const Tensor* filler) {
    if (shape == tensor.shape()) {
        return tensor;
    }
    Tensor result = filler != nullptr ? filled(*filler, shape) : Tensor(tensor.dtype(), shape);
    copy_box(tensor, {}, result, {}, tensor.shape());
    return result;
}

Tensor span(const Tensor& tensor, size_t axis, int64_t start, int64_t stop) {
    require_axis(tensor, axis);
    Shape first(tensor.rank());
    Shape sizes = tensor.shape();
    stop = std::clamp<int64_t>(stop, 0, sizes[axis]);
    first[axis] = std::min(start, stop);
    sizes[axis] = subtract(stop, first[axis]);
    return box(tensor, first, sizes);
}

Tensor concatenate(const Tensors& parts, size_t axis) {
    if (parts.empty()) {
        fail(GG_RUN_FAILED, "there is no tensor to join");
    }
    Shape shape = parts[0].shape();
    int64_t length = 0;
    for (const Tensor& part : parts) {
        require_axis(parts[0], axis);
        require_axis(part, axis);
        shape[axis] = part.shape()[axis];
        if (shape != part.shape()) {
            fail(GG_RUN_FAILED, "cannot join ", show(parts[0].shape()), " and ", show(part.shape()), " on axis ", axis);
        }
        length = add(length, shape[axis]);
    }
    shape[axis] = length;
    Tensor result(parts[0].dtype(), shape);
    Shape start(shape.size());
    for (const Tensor& part : parts) {
        copy_box(part, {}, result, start, part.shape());
        start[axis] += part.shape()[axis];
    }
    return result;
}

Tensor filled(const Tensor& scalar, const Shape& shape) {
    const auto count = static_cast<int64_t>(bytes_of(scalar.dtype(), shape) / item_bytes(scalar.dtype()));
    Tensor flat(scalar.dtype(), {count});
    copy_box(scalar.reshaped({1}), {}, flat, {}, {std::min<int64_t>(count, 1)});
    for (int64_t done = 1; done < count; done *= 2) {
        copy_box(flat, {}, flat, {done}, {std::min(done, count - done)});
    }
    return flat.reshaped(shape);
}

Tensor from_integer(gg_dtype dtype, int64_t number) {
    if (dtype == GG_FLOAT16 || dtype == GG_FLOAT32 || dtype == GG_FLOAT64 || dtype == GG_BOOL) {
        return from_real(dtype, static_cast<double>(number));
    }
    return with_integer_type(dtype, [&](auto zero) {
        using Integer = decltype(zero);
        const auto value = static_cast<Integer>(number);
        if (static_cast<int64_t>(value) != number || (std::is_unsigned_v<Integer> && number < 0)) {
            fail(GG_RUN_FAILED, name_of(dtype), " cannot hold ", number);
        }
        return scalar(dtype, value);
    });
}

Tensor from_real(gg_dtype dtype, double number) {
    switch (dtype) {
        case GG_FLOAT16: return scalar(dtype, half_of(static_cast<float>(number)));
        case GG_FLOAT32: return scalar(dtype, static_cast<float>(number));
        case GG_FLOAT64: return scalar(dtype, number);
        case GG_BOOL: return scalar(dtype, static_cast<uint8_t>(number != 0));
        default:
            if (std::isnan(number) || std::fabs(number) >= 0x1p63) {
                fail(GG_RUN_FAILED, name_of(dtype), " cannot hold ", number);
            }
            return from_integer(dtype, static_cast<int64_t>(number));
    }
}

Tensor int64_vector(const std::vector<int64_t>& numbers) {
    const auto count = static_cast<int64_t>(numbers.size());
    return Tensor(GG_INT64, {count}, const_cast<int64_t*>(numbers.data()), numbers.size() * sizeof(int64_t)).copy();
}

Tensor to_float16(const Tensor& tensor) { return converted(tensor, GG_FLOAT32, GG_FLOAT16, half_of); }

Tensor to_float32(const Tensor& tensor) { return converted(tensor, GG_FLOAT16, GG_FLOAT32, float_of); }

bool overflows_float16(const Tensor& tensor) {
    require_dtype(tensor, GG_FLOAT32);
    for (size_t position = 0, count = tensor.count(); position < count; ++position) {
        const float size = std::fabs(load<float>(tensor.data(), position));
        if (size >= least_infinite_half && std::isfinite(size)) {
            return true;
        }
    }
    return false;
}

}  // namespace gg
