// The Fourier transform of real numbers, which takes half the work of the complex one.
#pragma once

#include "engine/graph/tensor.h"

namespace proa {

namespace op {
extern const Op real_fourier;  // With attr::inverse, attr::count is the number of points.
}

// Returns the first n / 2 + 1 frequencies of the n reals along the last axis.
Tensor real_fourier(const Tensor& x);

// Returns the `points` reals that have these frequencies, times `points`.
Tensor inverse_real_fourier(const Tensor& frequencies, int64_t points);

}  // namespace proa
