// Reading, writing and converting the elements of tensors.
#pragma once

#include "tensor.h"

namespace gg {

Tensor filled(const Shape& shape, const Tensor& scalar);
// The elements are matrices of this size, one after another. Each is transposed, and the shape stays.
Tensor transposed(const Tensor& tensor, size_t rows, size_t columns);

// `Number` is float, double or int64_t. A real number becomes the nearest integer that a type holds.
template <typename Number>
List<Number> elements(const Tensor& tensor);
template <typename Number>
Tensor tensor_of(gg_dtype dtype, Shape shape, const List<Number>& numbers);

Tensor cast(const Tensor& tensor, gg_dtype dtype);
Tensor scalar(gg_dtype dtype, int64_t number);
Tensor int64_vector(const List<int64_t>& numbers);
// It throws unless there is just one element.
int64_t integer_in(const Tensor& tensor);

}  // namespace gg
