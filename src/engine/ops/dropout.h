// Dropout whose mask is computed from keys wherever it is needed, and so is never stored.
#pragma once

#include <algorithm>
#include <cmath>

#include "engine/graph/tensor.h"

namespace proa {

namespace op {
// The first three operands of each are the keys of a DropoutMask, and attr::dropout_rate is its
// rate.
extern const Op dropout;                     // (keys, x) -> dropout(x)
extern const Op dropout_linear;              // (keys, x, weight) -> dropout(x) weight^T
extern const Op dropout_linear_input_grad;   // (keys, cotangent, weight) -> d x
extern const Op dropout_linear_weight_grad;  // (keys, cotangent, x) -> d weight
}  // namespace op

// Decides which elements of a matrix are dropped, by multiply-add-shift hashing (Dietzfelbinger,
// 1996). An element's hash is its row's factor times its column's key, plus its row's offset,
// wrapped to 32 bits. The rows' random bits then make any two columns independent.
struct DropoutMask {
  double rate = 0;
  Tensor factors, offsets;  // int32 [rows, 1]: random bits.
  Tensor column_keys;       // int32 [columns], from dropout_column_keys().
};

// An element with a lower hash is dropped.
inline int32_t lowest_kept_hash(double rate) {
  return static_cast<int32_t>(std::min<double>(std::ldexp(rate - 0.5, 32), INT32_MAX));
}

// The factor that keeps the mean.
inline double dropout_gain(double rate) {
  return rate < 1 ? 1 / (1 - rate) : 0;
}

// Returns keys whose low bits differ, as independence needs. Their high bits are random, since
// evenly spaced keys would drop evenly spaced columns.
Tensor dropout_column_keys(int64_t columns);

// Zeroes the dropped elements of x [rows, columns], and scales up the rest.
Tensor dropout(const Tensor& x, const DropoutMask& mask);

// Computes linear(dropout(x, mask), weight). The backward pass reads x, and no dropped copy of it.
Tensor dropout_linear(const Tensor& x, const DropoutMask& mask, const Tensor& weight);

}  // namespace proa
