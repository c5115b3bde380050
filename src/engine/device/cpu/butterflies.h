// The vectorized parts of the CPU's Fourier transform.
#pragma once

#include <array>
#include <complex>
#include <memory>
#include <span>

namespace proa::cpu_kernels {

// The factors of the lengths that butterflies can transform, in the order in which they are taken.
inline constexpr std::array<int64_t, 7> kRadices{4, 2, 3, 5, 7, 11, 13};

// Returns e^(-2 pi i turns / period).
std::complex<double> root_of_unity(int64_t turns, int64_t period);

// Transforms dense rows on the calling thread, with one row in each vector lane. `out` may be `in`.
template <class R>
class LaneTransform {
 public:
  using Z = std::complex<R>;

  virtual ~LaneTransform() = default;
  virtual void run(const Z* in, Z* out, int64_t rows, bool inverse) const = 0;

  // Takes shorter rows, as long as `chirp`. It multiplies them by that, pads and transforms them,
  // multiplies by `spectrum`, transforms back, and cuts and multiplies by `chirp` again.
  virtual void convolve(const Z* in, Z* out, int64_t rows, std::span<const Z> chirp,
                        const Z* spectrum) const = 0;
};

template <class R>
struct FourierLoops {
  using Z = std::complex<R>;

  int64_t lanes;

  // `length` must be a product of kRadices.
  std::unique_ptr<LaneTransform<R>> (*plan)(int64_t length);

  // Goes between the transform of 2n reals and that of the n complex numbers that they make in
  // pairs. With a = in[k] and b = conj(in[n - k]), it sets out[k] = (a + b + turns[k] (a - b)) / 2
  // for k in [begin, end). The inverse takes conj(turns[k]), and does not halve.
  void (*untangle)(const Z* in, const Z* turns, Z* out, int64_t n, int64_t begin, int64_t end,
                   bool inverse);
};

// Returns the loops for float or double.
template <class R>
FourierLoops<R> fourier_loops();

}  // namespace proa::cpu_kernels
