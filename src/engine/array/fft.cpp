// The array API's Fourier transforms.
#include "core/error.h"
#include "engine/ops/complex.h"
#include "engine/ops/real_fourier.h"
#include "proa/array.h"

namespace proa::fft {
namespace {

Tensor with_extent(const Tensor& x, int64_t axis, int64_t extent) {
  if (extent < 1) throw InputError("fft: cannot transform {} points", extent);
  return pad(slice(x, axis, 0, std::min(extent, x.extent(axis))), axis, 0,
             std::max<int64_t>(extent - x.extent(axis), 0));
}

// Returns the axis as rows of so many elements.
Tensor rows_of(const Tensor& x, const Options& options, int64_t extent) {
  return with_extent(moveaxis(x, options.axis, -1), -1, extent);
}

Tensor scaled(const Tensor& rows, const Options& options, int64_t points, bool inverse) {
  Tensor sums = moveaxis(rows, -1, options.axis);
  if (options.norm != Scaled::ortho && inverse != (options.norm == Scaled::backward)) return sums;
  // Dividing complex numbers would take longer than the transform.
  const Tensor count = full({part_dtype(sums.dtype()), {}}, points);
  return sums * (1 / (options.norm == Scaled::ortho ? sqrt(count) : count));
}

Tensor transform(const Tensor& x, const Options& options, bool inverse) {
  const int64_t points = options.points.value_or(x.extent(options.axis));
  return scaled(fourier(rows_of(x, options, points), inverse), options, points, inverse);
}

}  // namespace

Tensor fft(const Tensor& x, const Options& options) {
  return transform(x, options, false);
}

Tensor ifft(const Tensor& x, const Options& options) {
  return transform(x, options, true);
}

Tensor rfft(const Tensor& x, const Options& options) {
  const int64_t points = options.points.value_or(x.extent(options.axis));
  return scaled(real_fourier(rows_of(x, options, points)), options, points, false);
}

Tensor irfft(const Tensor& x, const Options& options) {
  const int64_t points = options.points.value_or(2 * (x.extent(options.axis) - 1));
  if (points < 1) throw InputError("irfft: cannot give {} points", points);
  return scaled(inverse_real_fourier(rows_of(x, options, points / 2 + 1), points), options, points,
                true);
}

}  // namespace proa::fft
