// Factorizations of float64 matrices, which are the last two axes. A matrix that is not finite
// gives NaN.
#pragma once

#include "engine/graph/tensor.h"

namespace proa {

namespace op {
extern const Op solve;     // (a [n, n], b [n, k]) -> x, with a x = b
extern const Op slogdet;   // (a [n, n]) -> the determinant's sign, the log of its size
extern const Op cholesky;  // (a [n, n]) -> the lower factor. It reads the lower triangle.
extern const Op qr;        // (a [m, n]), m >= n -> q [m, n], r [n, n]
extern const Op eigh;      // (a [n, n]) -> rising values, vectors. It reads the lower triangle.
extern const Op svd;       // (a [m, n]) -> u, falling values, vh
}  // namespace op

namespace attr {

// With this flag, both of op::svd's matrices are square.
inline constexpr AttributeKey<bool> full_matrices{"full_matrices"};

}  // namespace attr
}  // namespace proa
