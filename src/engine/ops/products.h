// Products along an axis. Their decompositions only multiply, which keeps the derivatives right
// where a factor is zero.
#pragma once

#include "engine/graph/tensor.h"

namespace proa {

namespace op {
extern const Op product;          // It removes the axis attr::axis.
extern const Op running_product;  // (x) -> the inclusive prefix products along the last axis
}  // namespace op

// These take int64, and real or complex numbers of 32 bits or more.
Tensor product_along(const Tensor& x, int64_t axis);
Tensor running_product(const Tensor& x);

}  // namespace proa
