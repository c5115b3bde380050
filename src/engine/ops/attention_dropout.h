// Attention with dropout on its weights.
#pragma once

#include <array>

#include "engine/ops/attention.h"

namespace proa {

namespace op {
// These take the operands of op::attention and op::attention_grad, with a d log-sum-exp, and then
// the seeds and positions of AttentionDropout.
extern const Op dropout_attention;
extern const Op dropout_attention_grad;
}  // namespace op

namespace attr {

// The flag is set on both ops, and the rate is that of AttentionDropout.
inline constexpr AttributeKey<bool> has_dropout{"drops"};
inline constexpr AttributeKey<double> dropout_rate{"rate"};

}  // namespace attr

// Decides which attention weights are dropped. That follows from a query's seed and a key's
// position, so it does not depend on how rows are packed.
struct AttentionDropout {
  double rate = 0;
  Tensor seeds;      // int32 [queries, heads]: random bits.
  Tensor positions;  // int32 [keys]
};

// A weight is dropped if h < dropout_threshold(rate), where in unsigned 32 bits h starts as
// seed + position * kDropoutFactors[0], and becomes (h ^ h >> 16) * factor for each other factor.
inline constexpr std::array<uint32_t, 3> kDropoutFactors{0x9E3779B9, 0x85EBCA6B, 0xC2B2AE35};
constexpr uint32_t dropout_threshold(double rate) {
  return static_cast<uint32_t>(rate * 0x1p32);
}

// Computes attention with dropout. The weights that stay are divided by 1 - rate, and the
// log-sum-exp is that of all the scores. `cap`, unless it is 0, is the scores' soft cap.
Attended attention_with_log_sum(const Tensor& q, const Tensor& k, const Tensor& v,
                                const Tensor& mask, double scale, const AttentionPattern& pattern,
                                const AttentionDropout& dropout, double cap = 0);

}  // namespace proa
