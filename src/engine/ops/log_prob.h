// The language-model head fused with its cross-entropy.
#pragma once

#include "engine/graph/tensor.h"

namespace proa {

namespace op {
extern const Op log_prob;  // (hidden, weight, targets)
// (hidden, weight, targets, d result) -> the result again, d hidden, and optionally d weight.
extern const Op log_prob_grad;
}  // namespace op

namespace attr {

// An optional upper bound on the number of targets that are not negative.
inline constexpr AttributeKey<int64_t> most_labelled{"most_labelled"};

// op::log_prob_grad also returns the gradient of the weight.
inline constexpr AttributeKey<bool> weight_grad{"weight_grad"};

}  // namespace attr

// Computes log_softmax(hidden weight^T)[token, targets[token]], for hidden [tokens, width], weight
// [classes, width] and int32 targets [tokens]. A negative target gives 0 and costs nothing, and the
// logits of all tokens are never held at once. `most_labelled`, unless it is 0, is a promise that
// no more targets count; a device that must size its products in advance relies on it. `cap`,
// unless it is 0, is the logits' soft cap.
Tensor linear_log_prob(const Tensor& hidden, const Tensor& weight, const Tensor& targets,
                       int64_t most_labelled = 0, double cap = 0);

// Returns how many of the tokens in a use of either op may be labelled.
int64_t most_labelled_of(int64_t tokens, const Attributes& attributes);

}  // namespace proa
