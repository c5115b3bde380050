// The vectorized parts of the CPU's Fourier transform.
#pragma once

#include <array>
#include <complex>
#include <functional>

namespace proa::cpu_kernels {

// The factors of the lengths that butterflies can transform, in the order in which they are taken.
inline constexpr std::array<int64_t, 7> kRadices{4, 2, 3, 5, 7, 11, 13};

// Returns e^(-2 pi i turns / period).
std::complex<double> root_of_unity(int64_t turns, int64_t period);

// Transforms dense rows on the calling thread, with one row in each vector lane. `out` may be `in`.
template <class R>
struct LaneTransform {
  using Z = std::complex<R>;
  int64_t lanes;
  std::function<void(const Z* in, Z* out, int64_t rows, bool inverse)> run;
};

// `length` must be a product of kRadices.
template <class R>
LaneTransform<R> lane_transform(int64_t length);

}  // namespace proa::cpu_kernels
