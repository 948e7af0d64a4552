#include "elements.h"

#include <onnxruntime_cxx_api.h>

#include <cmath>

namespace gg {
namespace {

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
constexpr auto dtype_of = static_cast<gg_dtype>(Ort::TypeToTensorType<Number>::type);

}  // namespace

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
