// The recurrence of gated DeltaNet, a linear attention. It is in this folder because its backward
// op's decomposition is derived from its own.
#pragma once

#include "engine/graph/tensor.h"

namespace proa {

namespace op {
// (the fields of DeltaRuleInputs) -> values, state, and each token's strength (v - S^T k), which
// only the backward op reads. The decomposition takes attr::count tokens at a time.
extern const Op delta_rule;
// (the same, that third result, d values, perhaps d state) -> the real inputs' cotangents.
extern const Op delta_rule_grad;
}  // namespace op

// The operands of the delta rule, for a flat run of tokens.
struct DeltaRuleInputs {
  Tensor q, k;       // [tokens, heads, key size]
  Tensor v;          // [tokens, heads, value size]
  Tensor log_decay;  // [tokens, heads]
  Tensor strength;   // [tokens, heads]
  Tensor positions;  // int32 [tokens]. The state is cleared wherever a row starts.
  Tensor state;      // [heads, key size, value size], from before the first token.
};

// What the delta rule gives for those tokens.
struct DeltaRuleResult {
  Tensor values;  // Shaped as v.
  Tensor state;   // After the last token.
};

// The gated delta rule. For each token and head, with the state S:
//
//   S = exp(log_decay) S;   S += strength k (v - S^T k)^T;   value = S^T q
//
// A device without a kernel solves it a chunk of tokens at a time, in matrix products.
DeltaRuleResult gated_delta_rule(const DeltaRuleInputs& inputs, int64_t chunk = 64);

}  // namespace proa
