// The array API's Fourier transforms.
#include "core/error.h"
#include "engine/ops/complex.h"
#include "engine/ops/pointwise.h"
#include "proa/array.h"

namespace proa::fft {
namespace {

Tensor with_extent(const Tensor& x, int64_t axis, int64_t extent) {
  if (extent < 1) throw InputError("fft: cannot transform {} points", extent);
  return pad(slice(x, axis, 0, std::min(extent, x.extent(axis))), axis, 0,
             std::max<int64_t>(extent - x.extent(axis), 0));
}

Tensor transform(const Tensor& x, const Options& options, bool inverse) {
  const int64_t points = options.points.value_or(x.extent(options.axis));
  const Tensor rows = with_extent(moveaxis(x, options.axis, -1), -1, points);
  const Tensor sums = moveaxis(fourier(rows, inverse), -1, options.axis);
  if (options.norm != Scaled::ortho && inverse != (options.norm == Scaled::backward)) return sums;
  // Dividing complex numbers would take longer than the transform.
  const Tensor count = full({part_dtype(sums.dtype()), {}}, points);
  return sums * (1 / (options.norm == Scaled::ortho ? sqrt(count) : count));
}

}  // namespace

Tensor fft(const Tensor& x, const Options& options) {
  return transform(x, options, false);
}

Tensor ifft(const Tensor& x, const Options& options) {
  return transform(x, options, true);
}

Tensor rfft(const Tensor& x, const Options& options) {
  pointwise::require_ordered("rfft", x.dtype());
  const Tensor whole = fft(x, options);
  return slice(whole, options.axis, 0, whole.extent(options.axis) / 2 + 1);
}

// Each frequency that has a mirror image counts twice.
Tensor irfft(const Tensor& x, const Options& options) {
  const int64_t points = options.points.value_or(2 * (x.extent(options.axis) - 1));
  if (points < 1) throw InputError("irfft: cannot give {} points", points);
  const Tensor half = with_extent(moveaxis(x, options.axis, -1), -1, points / 2 + 1);
  const Tensor frequency = iota(half.extent(-1), DType::i64);
  const Tensor is_paired = logical_and(less(0, frequency), less(frequency * 2, points));
  const Tensor signal = ifft(where(is_paired, half * 2, half), {points, -1, options.norm});
  return moveaxis(real(signal), -1, options.axis);
}

}  // namespace proa::fft
