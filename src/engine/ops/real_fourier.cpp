#include "engine/ops/real_fourier.h"

#include "engine/ops/complex.h"
#include "engine/ops/creation.h"
#include "engine/ops/movement.h"
#include "engine/ops/pointwise.h"

namespace proa {
namespace {

Types real_fourier_type(const Types& inputs, const Attributes& attributes) {
  const auto& [dtype, shape] = inputs[0];
  const bool inverse = attributes[attr::inverse];
  const DType whole = promote(dtype, Kind::complex);
  const int64_t points = inverse ? attributes[attr::count] : shape.empty() ? 0 : shape.back();
  if (points < 1 || shape.empty() || dtype != (inverse ? whole : part_dtype(whole)) ||
      (inverse && shape.back() != points / 2 + 1))
    throw InputError("rfft: {} does not fit {} points", to_string(inputs[0]), points);
  TensorType type{inverse ? part_dtype(dtype) : whole, shape};
  type.shape.back() = inverse ? points : points / 2 + 1;
  return {type};
}

Tensors real_fourier_decomposition(const Tensors& inputs, const Attributes& attributes) {
  const Tensor& x = inputs[0];
  if (!attributes[attr::inverse]) return {slice(fourier(x, false), -1, 0, x.extent(-1) / 2 + 1)};
  // Each frequency that has a mirror image counts twice.
  const int64_t points = attributes[attr::count];
  const Tensor frequency = iota(x.extent(-1), DType::i64);
  const Tensor is_paired = logical_and(less(0, frequency), less(frequency * 2, points));
  TensorType rest = x.type();
  rest.shape.back() = points - x.extent(-1);
  return {real(fourier(concat({where(is_paired, x + x, x), zeros(rest)}, -1), true))};
}

}  // namespace

const Op op::real_fourier{.name = "real_fourier",
                          .infer = real_fourier_type,
                          .decompose = real_fourier_decomposition,
                          .is_composite = true,
                          .is_storable = true};

Tensor real_fourier(const Tensor& x) {
  const DType given = pointwise::require_ordered("rfft", x.dtype());
  return emit(op::real_fourier, {cast(x, part_dtype(promote(given, Kind::complex)))})[0];
}

Tensor inverse_real_fourier(const Tensor& frequencies, int64_t points) {
  return emit(op::real_fourier, {cast(frequencies, promote(frequencies.dtype(), Kind::complex))},
              {attr::inverse(true), attr::count(points)})[0];
}

}  // namespace proa
