// The short convolution over tokens that recurrent layers apply to their inputs.
#pragma once

#include "engine/graph/tensor.h"

namespace proa {

namespace op {
// (x, taps, positions) -> y. attr::count is the number of x's earlier tokens. With attr::inverse it
// is the transposed map, from y's shape to x's.
extern const Op causal_convolution;
}  // namespace op

// Convolves each channel of x [runs, earlier + length, channels] with its own taps [size,
// channels], of which the last meets the token itself. The result is [runs, length, channels]. A
// token reads back no further than its position [runs, length] within its row, and what x lacks
// counts as zero.
Tensor causal_convolution(const Tensor& x, const Tensor& taps, const Tensor& positions);

}  // namespace proa
