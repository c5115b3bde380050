// The chunked head and cross-entropy, which the portable and CUDA kernels share.
#pragma once

#include "engine/device/gpu/routine.h"

namespace proa::gpu {

// The logits of some tokens, to be scored and, in a backward pass, turned into their gradient.
struct LogitChunk {
  int64_t tokens, classes, width;
  View logits;
  View d_logits;  // In the type of `hidden`. It is `logits` if that is theirs too.
  View hidden, weight, targets, result;
  std::optional<View> d_result;
  float cap;
};

// Returns the routine of op::log_prob or op::log_prob_grad, around a kernel that scores logits of
// this type.
Routine log_prob_with(const Call& call, DType logits,
                      void (*score)(const Launcher&, const LogitChunk&));

}  // namespace proa::gpu
