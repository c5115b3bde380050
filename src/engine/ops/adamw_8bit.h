// AdamW with each moment in a byte.
#pragma once

#include "engine/ops/adamw.h"

namespace proa {

namespace op {
// (weight, gradient, moments, factors, dither) -> weight, moments. The attributes are op::adamw's.
extern const Op adamw_8bit;
}  // namespace op

// Adam's moments in blocks, with a scale for each. The codes are even steps of the mean's square
// root and of the variance's fourth root, so both span the same range of gradients. No variance
// rounds to zero, where it would let a step grow without bound.
struct CodedMoments {
  static constexpr int64_t kShortestBlock = 32;
  static constexpr int64_t kLongestBlock = 256;
  static constexpr float kSmallestScale = 1e-37F;  // A smaller one is not divided by.

  Tensor mean_codes;       // int8 [blocks, block]: the mean is scale code |code| / 127^2.
  Tensor mean_scales;      // float32 [blocks, 1]
  Tensor variance_codes;   // uint8: the variance is scale ((code + 1) / 256)^4.
  Tensor variance_scales;  // float32 [blocks, 1]
};

// A weight and its coded moments.
struct CodedAdamState {
  Tensor weight;
  CodedMoments moments;
};

// Takes a step as adamw() does, and encodes the new moments. A magnitude rounds up if its fraction
// and the 0-dim `dither` reach 1. Rounding to the nearest instead would lose every change as slow
// as the variance's decay.
CodedAdamState adamw_8bit(const CodedAdamState& state, const Tensor& gradient,
                          const AdamFactors& factors, const Tensor& dither,
                          const AdamSettings& settings);

}  // namespace proa
