// The short convolution over tokens, of which several layers have one.
#pragma once

#include "models/layers/forward.h"

namespace proa {

// Convolves each channel of x [tokens, channels] over the last few tokens of the same row. The
// filters are [channels, 1, taps], and their taps lie `dilation` tokens apart.
Tensor convolve_tokens(const Tensor& x, const Parameter& filters, const Forward& pass,
                       int64_t dilation = 1);

}  // namespace proa
