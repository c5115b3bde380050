#pragma once

#include "graph/tensor.h"

namespace proa {

namespace op {
extern const Op sum, max;  // Each removes one axis.
}

// These remove the given axes. Sums of booleans and integers are int64.
Tensor sum(const Tensor& x, const Shape& axes);
Tensor max(const Tensor& x, const Shape& axes);
Tensor mean(const Tensor& x, const Shape& axes);

// The 0-dim sum of all elements.
Tensor sum(const Tensor& x);

// Along the last axis.
Tensor log_softmax(const Tensor& x);

}  // namespace proa
