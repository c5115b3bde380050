#pragma once

#include "graph/tensor.h"

namespace proa {

namespace op {
extern const Op log_prob;  // (hidden, weight, targets)
// (hidden, weight, targets, d result) -> the result again, d hidden, and d weight if "weight_grad".
extern const Op log_prob_grad;
}  // namespace op

// log_softmax(hidden weight^T)[token, targets[token]], for hidden [tokens, width], weight
// [classes, width] and int32 targets [tokens]. A negative target gives 0 and costs nothing, and
// the logits of all tokens are never held at once.
Tensor linear_log_prob(const Tensor& hidden, const Tensor& weight, const Tensor& targets);

}  // namespace proa
