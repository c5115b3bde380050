// The array API's reductions, beyond the engine's sum and maximum.
#include "engine/ops/extremes.h"
#include "engine/ops/movement.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/products.h"
#include "proa/array.h"

namespace proa {
namespace {

Tensor widened(const Tensor& x) {
  return cast(x, kind_of(x.dtype()) < Kind::real ? DType::i64 : promote(x.dtype(), DType::f32));
}

Tensor narrowed(const Tensor& result, const Tensor& x) {
  return kind_of(x.dtype()) < Kind::real ? result : cast(result, x.dtype());
}

int64_t count_along(const Tensor& x, const Shape& axes) {
  int64_t count = 1;
  for (const int64_t axis : axes) count *= x.extent(axis);
  return count;
}

}  // namespace

Tensor min(const Tensor& x, const Shape& axes) {
  return smallest_along(x, axes);
}

Tensor prod(const Tensor& x, const Shape& axes) {
  const Shape shape = sum(x, axes).shape();
  Tensor rest = widened(x);
  for (const int64_t axis : axes) rest = expand_dims(product_along(rest, axis), axis);
  return narrowed(reshape(rest, shape), x);
}

Tensor cumulative_prod(const Tensor& x, int64_t axis) {
  return narrowed(moveaxis(running_product(moveaxis(widened(x), axis, -1)), -1, axis), x);
}

Tensor any(const Tensor& x, const Shape& axes) {
  return less(0, sum(cast(x, DType::boolean), axes));
}

Tensor all(const Tensor& x, const Shape& axes) {
  return logical_not(any(logical_not(x), axes));
}

Tensor logsumexp(const Tensor& x, const Shape& axes) {
  const DType dtype = promote(pointwise::require_ordered("logsumexp", x.dtype()), Kind::real);
  const Tensor wide = cast(x, promote(dtype, DType::f32));
  if (count_along(x, axes) == 0) return cast(log(sum(wide, axes)), dtype);
  const Tensor top = stop_gradient(max(wide, axes));
  const Tensor shift = where(isfinite(top), top, 0);
  return cast(log(sum(exp(wide - with_unit_axes(shift, axes)), axes)) + shift, dtype);
}

Tensor var(const Tensor& x, const Shape& axes, double correction) {
  const DType dtype = promote(x.dtype(), Kind::real);
  const Tensor wide = cast(x, promote(dtype, DType::f32));
  const Tensor deviations = wide - with_unit_axes(mean(wide, axes), axes);
  const Tensor squares = sum(real(deviations * conj(deviations)), axes);
  const Tensor freedom = maximum(full({squares.dtype(), {}}, count_along(x, axes)) - correction, 0);
  return cast(squares / freedom, kind_of(dtype) == Kind::real ? dtype : squares.dtype());
}

Tensor vector_norm(const Tensor& x, const Shape& axes) {
  const DType dtype = promote(x.dtype(), Kind::real);
  const Tensor wide = cast(x, promote(dtype, DType::f32));
  const Tensor squares = sum(real(wide * conj(wide)), axes);
  const Tensor is_zero = equal(squares, 0);
  const Tensor length = where(is_zero, 0, sqrt(where(is_zero, 1, squares)));
  return kind_of(dtype) == Kind::real ? cast(length, dtype) : length;
}

Tensor mean(const Tensor& x) {
  return mean(x, identity_axes(x.rank()));
}

Tensor argmax(const Tensor& x, int64_t axis) {
  return place_in_rows(moveaxis(x, axis, -1), false);
}

Tensor argmin(const Tensor& x, int64_t axis) {
  return place_in_rows(moveaxis(x, axis, -1), true);
}

Tensor sort(const Tensor& x, int64_t axis, bool descending) {
  return take_along_axis(x, argsort(x, axis, descending), axis);
}

Tensor diff(const Tensor& x, int64_t axis) {
  const int64_t extent = x.extent(axis);
  if (extent == 0) return x;
  const Tensor later = slice(x, axis, 1, extent);
  const Tensor earlier = slice(x, axis, 0, extent - 1);
  return x.dtype() == DType::boolean ? not_equal(later, earlier) : later - earlier;
}

}  // namespace proa
