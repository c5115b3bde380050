// The engine's own ops. array.h has those that are built on them. Negative axes count from the end,
// and a fault in shapes or types is thrown where the op is written.
#pragma once

#include "proa/tensor.h"

namespace proa {

Tensor full(const TensorType& type, const Scalar& value);
Tensor zeros(const TensorType& type);

// ---- Elementwise. Operands broadcast as in NumPy, and their types are promoted as in types.h.

// A complex number loses its imaginary part if it becomes anything else but bool.
Tensor cast(const Tensor& x, DType dtype);

// The same value, with no derivative.
Tensor stop_gradient(const Tensor& x);

Tensor operator-(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor asinh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor round(const Tensor& x);  // Ties go to the even number.

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor operator/(const Operand& a, const Operand& b);  // Never gives an integer.
Tensor pow(const Operand& base, const Operand& exponent);
Tensor floor_divide(const Operand& a, const Operand& b);
Tensor remainder(const Operand& a, const Operand& b);  // It has the sign of b.
Tensor atan2(const Operand& y, const Operand& x);
Tensor hypot(const Operand& a, const Operand& b);
Tensor copysign(const Operand& size, const Operand& sign);
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);

Tensor less(const Operand& a, const Operand& b);
Tensor equal(const Operand& a, const Operand& b);
Tensor logical_and(const Tensor& a, const Tensor& b);
Tensor logical_or(const Tensor& a, const Tensor& b);
Tensor logical_not(const Tensor& x);
Tensor where(const Tensor& condition, const Operand& if_true, const Operand& if_false);

Tensor bitwise_and(const Operand& a, const Operand& b);
Tensor bitwise_or(const Operand& a, const Operand& b);
Tensor bitwise_xor(const Operand& a, const Operand& b);
Tensor bitwise_left_shift(const Operand& a, const Operand& b);
Tensor bitwise_right_shift(const Operand& a, const Operand& b);

Tensor make_complex(const Operand& real_part, const Operand& imaginary_part);
Tensor real(const Tensor& x);
Tensor imag(const Tensor& x);
Tensor conj(const Tensor& x);

// ---- Rearranging

// One extent may be -1: whatever keeps the number of elements.
Tensor reshape(const Tensor& x, Shape shape);

// Adds an axis of extent 1, which ends up at `axis`.
Tensor expand_dims(const Tensor& x, int64_t axis);

Tensor broadcast_to(const Tensor& x, const Shape& shape);

// Axis i of the result is axis axes[i] of x.
Tensor permute(const Tensor& x, Shape axes);

// Swaps the last two axes.
Tensor transpose(const Tensor& x);

Tensor slice(const Tensor& x, int64_t axis, int64_t begin, int64_t end);
Tensor concat(const Tensors& parts, int64_t axis);

// Cuts an axis into parts of these extents. Unlike as many slices, they share one derivative.
Tensors split(const Tensor& x, int64_t axis, const Shape& extents);

// ---- Along axes

// These remove the given axes. Sums of booleans and integers are int64.
Tensor sum(const Tensor& x, const Shape& axes);
Tensor max(const Tensor& x, const Shape& axes);
Tensor mean(const Tensor& x, const Shape& axes);

// The 0-dim sum of all elements.
Tensor sum(const Tensor& x);

Tensor cumulative_sum(const Tensor& x, int64_t axis);

// int64 places, by a stable sort. NaN counts as the largest number.
Tensor argsort(const Tensor& x, int64_t axis, bool descending = false);

// As in NumPy: it multiplies over the last two axes, the axes before them broadcast, and a vector
// is a row on the left and a column on the right.
Tensor matmul(const Tensor& a, const Tensor& b);

}  // namespace proa
