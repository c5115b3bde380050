// The rest of the Python array API standard, under its names, built on ops.h.
#pragma once

#include "proa/ops.h"

namespace proa {

// ---- Making tensors

Tensor ones(const TensorType& type);

// begin, begin + step, ... short of `end`.
Tensor arange(const Scalar& begin, const Scalar& end, const Scalar& step, DType dtype);

Tensor linspace(double first, double last, int64_t count, DType dtype = DType::f32);
Tensor eye(int64_t rows, int64_t columns, DType dtype = DType::f32);

// These keep what lies on one side of a diagonal of the last two axes. 1 is above the main one.
Tensor tril(const Tensor& x, int64_t diagonal = 0);
Tensor triu(const Tensor& x, int64_t diagonal = 0);

// ---- Elementwise

Tensor greater(const Operand& a, const Operand& b);
Tensor less_equal(const Operand& a, const Operand& b);
Tensor greater_equal(const Operand& a, const Operand& b);
Tensor not_equal(const Operand& a, const Operand& b);
Tensor logical_xor(const Tensor& a, const Tensor& b);
Tensor bitwise_invert(const Tensor& x);
Tensor isnan(const Tensor& x);
Tensor isinf(const Tensor& x);
Tensor isfinite(const Tensor& x);
Tensor isclose(const Tensor& a, const Tensor& b, double relative = 1e-5, double absolute = 1e-8);
Tensor signbit(const Tensor& x);

Tensor sign(const Tensor& x);
Tensor ceil(const Tensor& x);
Tensor trunc(const Tensor& x);
Tensor square(const Tensor& x);
Tensor reciprocal(const Tensor& x);
Tensor log2(const Tensor& x);
Tensor log10(const Tensor& x);
Tensor logaddexp(const Operand& a, const Operand& b);
Tensor tan(const Tensor& x);
Tensor sinh(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor asin(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor atan(const Tensor& x);
Tensor acosh(const Tensor& x);
Tensor atanh(const Tensor& x);
Tensor angle(const Tensor& x);
Tensor clip(const Tensor& x, const std::optional<Operand>& least,
            const std::optional<Operand>& most);

// ---- Along axes

Tensor min(const Tensor& x, const Shape& axes);
Tensor prod(const Tensor& x, const Shape& axes);
Tensor any(const Tensor& x, const Shape& axes);
Tensor all(const Tensor& x, const Shape& axes);
Tensor logsumexp(const Tensor& x, const Shape& axes);

// The sum of squared deviations, over the count less `correction`.
Tensor var(const Tensor& x, const Shape& axes, double correction = 0);

// The 0-dim mean of all elements.
Tensor mean(const Tensor& x);

// The first of the places.
Tensor argmax(const Tensor& x, int64_t axis);
Tensor argmin(const Tensor& x, int64_t axis);

Tensor sort(const Tensor& x, int64_t axis, bool descending = false);
Tensor cumulative_prod(const Tensor& x, int64_t axis);
Tensor diff(const Tensor& x, int64_t axis);

struct TopK {
  Tensor values, indices;
};

// The first elements of a stable sort, largest first unless `largest` is false.
TopK topk(const Tensor& x, int64_t count, int64_t axis = -1, bool largest = true);

// Where each value would go in a sorted vector: before its equals, or after them. With more axes,
// each row of values has its own sorted row.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool after_equals = false);

struct Unique {
  Tensor values;   // Sorted. All NaNs count as one.
  Tensor indices;  // Where each first occurs in the flattened x.
  Tensor inverse;  // For each element of x, its place among the values.
  Tensor counts;
};

// It reads x.
Unique unique(const Tensor& x);

// The Euclidean length. Its derivative at zero is zero.
Tensor vector_norm(const Tensor& x, const Shape& axes);

// Sums the products along these pairs of axes. Those left of a come first, then those of b.
Tensor tensordot(const Tensor& a, const Tensor& b, const Shape& axes_of_a, const Shape& axes_of_b);

// As in NumPy: "bij,bjk->bik". The operands are multiplied from left to right.
Tensor einsum(std::string_view formula, const Tensors& operands);

// ---- Rearranging

// Each of the axes counts among those of the result.
Tensor with_unit_axes(const Tensor& x, const Shape& axes);

Tensor diagonal(const Tensor& x);  // Of the last two axes.
Tensor squeeze(const Tensor& x, const Shape& axes);
Tensor moveaxis(const Tensor& x, int64_t from, int64_t to);
Tensor stack(const Tensors& parts, int64_t axis);
Tensors unstack(const Tensor& x, int64_t axis);
Tensor flip(const Tensor& x, const Shape& axes);
Tensor roll(const Tensor& x, int64_t shift, int64_t axis);
Tensor tile(const Tensor& x, Shape times);
Tensor repeat(const Tensor& x, int64_t times, int64_t axis);
Tensor pad(const Tensor& x, int64_t axis, int64_t before, int64_t after, const Scalar& value = 0);

// ---- Indexing, as in NumPy. A boolean tensor is read, so it cannot depend on what is traced.

struct Slice {
  std::optional<int64_t> begin, end;
  int64_t step = 1;
};
struct NewAxis {};
struct Ellipsis {};
using Indices = std::vector<std::variant<int64_t, Slice, NewAxis, Ellipsis, Tensor>>;

Tensor index(const Tensor& x, const Indices& indices);

// x with other values at these places. Which one a repeated place gets is unspecified.
Tensor set_at(const Tensor& x, const Indices& indices, const Operand& values);

// x with values added at these places, as often as each is named.
Tensor add_at(const Tensor& x, const Indices& indices, const Operand& values);

Tensor take(const Tensor& x, const Tensor& places, int64_t axis);
Tensor take_along_axis(const Tensor& x, const Tensor& places, int64_t axis);

// For each axis, the places of the elements that are not zero. It reads x.
Tensors nonzero(const Tensor& x);

// ---- Discrete Fourier transforms. The axis is first cut, or padded with zeros, to `points`.

namespace fft {

enum class Scaled { backward, ortho, forward };  // Which direction is divided by the length.

struct Options {
  std::optional<int64_t> points;
  int64_t axis = -1;
  Scaled norm = Scaled::backward;
};

Tensor fft(const Tensor& x, const Options& options = {});
Tensor ifft(const Tensor& x, const Options& options = {});
Tensor rfft(const Tensor& x, const Options& options = {});
Tensor irfft(const Tensor& x, const Options& options = {});  // `points` counts those of the result.

}  // namespace fft

// ---- Random numbers. Their key is a state, so a compiled function draws new ones on each call.

namespace random {

void seed(int64_t seed);  // It is 0 at first.

Tensor uniform(const TensorType& type, double least = 0, double bound = 1);
Tensor normal(const TensorType& type, double mean = 0, double deviation = 1);
Tensor integers(const Shape& shape, int64_t least, int64_t bound);
Tensor permutation(int64_t count);

// Draws a class from the softmax of the last axis. With `count`, a last axis has so many draws.
Tensor categorical(const Tensor& logits, std::optional<int64_t> count = {});

}  // namespace random

}  // namespace proa
