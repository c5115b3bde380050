#pragma once

#include "graph/tensor.h"

namespace proa {

// grouped_matmul() as DeepSeek-V3 trains with it. In the product and in both of its derivatives,
// each operand is rounded to E4M3, with a scale for every 128 elements along the summed axis;
// weights have one for each block of 128 x 128. The rounded values are multiplied in float32.
Tensor fp8_matmul(const Tensor& x, const Tensor& weights, const Tensor& offsets, bool transposed);

}  // namespace proa
