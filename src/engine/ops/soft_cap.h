// The soft cap, which keeps attention scores or logits within a bound.
#pragma once

#include "engine/ops/elementwise.h"

namespace proa {

namespace attr {

// For the attention ops and op::log_prob: the cap of the scores. It is absent if there is none.
inline constexpr AttributeKey<double> soft_cap{"soft_cap"};

}  // namespace attr

// Computes cap * tanh(x / cap). A cap of 0 leaves x as it is.
inline Tensor soft_cap(const Tensor& x, double cap) {
  return cap == 0 ? x : tanh(x / cap) * cap;
}

// Turns the gradient of `capped`, a result of soft_cap(), into that of its input.
inline Tensor through_soft_cap(const Tensor& gradient, const Tensor& capped, double cap) {
  return cap == 0 ? gradient : gradient * (1 - capped * capped / (cap * cap));
}

inline double soft_cap_of(const Attributes& attributes) {
  return attributes.value_or(attr::soft_cap, 0);
}

inline Attributes with_soft_cap(Attributes attributes, double cap) {
  if (cap != 0) attributes.set(attr::soft_cap, cap);
  return attributes;
}

}  // namespace proa
