// The softmax, which the CPU computes with one read of each row.
#pragma once

#include "engine/graph/tensor.h"
#include "proa/ops.h"

namespace proa {

namespace op {
extern const Op softmax;  // It normalizes along attr::axis.
}

namespace attr {

// op::softmax returns the logarithm.
inline constexpr AttributeKey<bool> logarithmic{"logarithmic"};

}  // namespace attr

// Computes the softmax along an axis or, if `logarithmic`, the log-softmax.
Tensor softmax(const Tensor& x, int64_t axis, bool logarithmic);

}  // namespace proa
