#include "file_ports.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "../errors.h"

namespace gg {
namespace {

constexpr size_t image_rank = 4;

// It calls `use` with a zero of the C type. float16 has none, and passes through float32.
template <typename Use>
void with_element_type(gg_dtype dtype, const Use& use) {
    switch (dtype) {
        case GG_FLOAT32: return use(float{});
        case GG_FLOAT64: return use(double{});
        case GG_INT8: return use(int8_t{});
        case GG_INT16: return use(int16_t{});
        case GG_INT32: return use(int32_t{});
        case GG_INT64: return use(int64_t{});
        case GG_BOOL:
        case GG_UINT8: return use(uint8_t{});
        case GG_UINT16: return use(uint16_t{});
        case GG_UINT32: return use(uint32_t{});
        case GG_UINT64: return use(uint64_t{});
        default: fail(GG_UNSUPPORTED, "a backend's port cannot be converted from or to ", name_of(dtype));
    }
}

// The nearest that the type holds. In C++, a cast to an integer that cannot hold the number is undefined.
template <typename T>
T nearest(double number) {
    using Limits = std::numeric_limits<T>;
    if (!Limits::is_integer) {
        return static_cast<T>(number);
    }
    if (std::isnan(number)) {
        return 0;
    }
    if (number >= static_cast<double>(Limits::max())) {
        return Limits::max();
    }
    if (number <= static_cast<double>(Limits::lowest())) {
        return Limits::lowest();
    }
    return static_cast<T>(std::nearbyint(number));
}

std::vector<double> numbers_in(const Tensor& given) {
    const Tensor tensor = given.dtype() == GG_FLOAT16 ? to_float32(given) : given;
    std::vector<double> numbers(tensor.count());
    with_element_type(tensor.dtype(), [&](auto element) {
        for (size_t position = 0; position < numbers.size(); ++position) {
            std::memcpy(&element, tensor.data() + position * sizeof element, sizeof element);
            numbers[position] = static_cast<double>(element);
        }
    });
    return numbers;
}

Tensor tensor_of(const std::vector<double>& numbers, gg_dtype dtype, const Shape& shape) {
    const Tensor tensor(dtype == GG_FLOAT16 ? GG_FLOAT32 : dtype, shape);
    with_element_type(tensor.dtype(), [&](auto element) {
        for (size_t position = 0; position < tensor.count(); ++position) {
            const double number = numbers.at(position);
            element = nearest<decltype(element)>(dtype == GG_BOOL ? static_cast<double>(number != 0) : number);
            std::memcpy(tensor.data() + position * sizeof element, &element, sizeof element);
        }
    });
    return dtype == GG_FLOAT16 ? to_float16(tensor) : tensor;
}

Tensor converted(const Tensor& tensor, gg_dtype dtype) {
    if (tensor.dtype() == dtype) {
        return tensor;
    }
    if (tensor.dtype() == GG_FLOAT32 && dtype == GG_FLOAT16) {
        return to_float16(tensor);
    }
    if (tensor.dtype() == GG_FLOAT16 && dtype == GG_FLOAT32) {
        return to_float32(tensor);
    }
    return tensor_of(numbers_in(tensor), dtype, tensor.shape());
}

Tensor dequantised(const Tensor& tensor, double scale, int64_t zero_point, gg_dtype dtype) {
    std::vector<double> numbers = numbers_in(tensor);
    for (double& number : numbers) {
        number = (number - static_cast<double>(zero_point)) * scale;
    }
    return tensor_of(numbers, dtype, tensor.shape());
}

Tensor quantised(const Tensor& tensor, double scale, int64_t zero_point, gg_dtype dtype) {
    std::vector<double> numbers = numbers_in(tensor);
    for (double& number : numbers) {
        number = std::nearbyint(number / scale) + static_cast<double>(zero_point);
    }
    return tensor_of(numbers, dtype, tensor.shape());
}

// The elements are matrices of this size, one after another. Each is transposed, and the shape stays.
Tensor transposed(const Tensor& tensor, int64_t row_count, int64_t column_count) {
    const auto rows = static_cast<size_t>(row_count);
    const auto columns = static_cast<size_t>(column_count);
    if (rows <= 1 || columns <= 1) {
        return tensor;
    }
    Tensor result(tensor.dtype(), tensor.shape());
    const size_t item = item_bytes(tensor.dtype());
    for (size_t start = 0; start < tensor.count(); start += rows * columns) {
        for (size_t row = 0; row < rows; ++row) {
            for (size_t column = 0; column < columns; ++column) {
                std::memcpy(result.data() + (start + column * rows + row) * item,
                            tensor.data() + (start + row * columns + column) * item, item);
            }
        }
    }
    return result;
}

int64_t pixels(const FilePort& port) { return multiply(port.shape[1], port.shape[2]); }
int64_t channels(const FilePort& port) { return port.shape[3]; }

void check_port(const Block& block, const FilePort& port, const BlockPort& own) {
    const auto is_static = [](const Shape& shape) {
        return std::all_of(shape.begin(), shape.end(), [](int64_t size) { return size >= 0; });
    };
    if (!own.dtype || !own.shape || !is_static(*own.shape)) {
        fail(GG_UNSUPPORTED, "\"", own.name, "\" of ", block.file, " has no static type, which a backend needs");
    }
    const bool has_layout = !port.is_nhwc || port.shape.size() == image_rank;
    if (!has_layout || !is_static(port.shape) || bytes_of(GG_UINT8, port.shape) != bytes_of(GG_UINT8, *own.shape)) {
        damaged("\"", own.name, "\" has the shape ", show(*own.shape), ", but ", show(port.shape), " in ", block.file);
    }
    if (port.scale && !std::isnormal(*port.scale)) {
        damaged("\"", own.name, "\" of ", block.file, " has the scale ", *port.scale);
    }
}

}  // namespace

void check_file_ports(const Block& block) {
    if (!block.file_ports) {
        fail(GG_UNSUPPORTED, "the plan does not list the ports of ", block.file,
             ", as an earlier graphgear built it. Run `graphgear build` on its bundle again.");
    }
    for (const FilePort& port : block.file_ports->inputs) {
        check_port(block, port, block.inputs.at(port.port));
    }
    std::vector<size_t> times_given(block.outputs.size());
    for (const FilePort& port : block.file_ports->outputs) {
        check_port(block, port, block.outputs.at(port.port));
        ++times_given[port.port];
    }
    if (times_given != std::vector<size_t>(block.outputs.size(), 1)) {
        damaged(block.file, " does not give each of its block's outputs once");
    }
}

Tensor to_file_port(const Tensor& tensor, const FilePort& port) {
    const Tensor shaped = tensor.reshaped(port.shape);
    const Tensor typed =
        port.scale ? dequantised(shaped, *port.scale, port.zero_point, port.dtype) : converted(shaped, port.dtype);
    return port.is_nhwc ? transposed(typed, channels(port), pixels(port)) : typed;
}

Tensor from_file_port(const Tensor& tensor, const FilePort& port, const BlockPort& own) {
    const Tensor ordered = port.is_nhwc ? transposed(tensor, pixels(port), channels(port)) : tensor;
    const Tensor shaped = ordered.reshaped(own.shape.value());
    const gg_dtype dtype = own.dtype.value();
    return port.scale ? quantised(shaped, *port.scale, port.zero_point, dtype) : converted(shaped, dtype);
}

}  // namespace gg
