// Linear algebra on real matrices, as in NumPy. The matrices are the last two axes. All is computed
// in float64 on the host, and has derivatives. A matrix that is not finite gives NaN.
#pragma once

#include "proa/tensor.h"

namespace proa::linalg {

// x with a x = b, where b is one vector or has matrices. A singular matrix is an error.
Tensor solve(const Tensor& a, const Tensor& b);
Tensor inv(const Tensor& a);

struct Determinant {
  Tensor sign, log_abs;
};
Determinant slogdet(const Tensor& a);
Tensor det(const Tensor& a);

struct Eigh {
  Tensor values;   // Rising.
  Tensor vectors;  // As columns.
};

// These two read the lower triangle, and their derivatives are for changes that keep a symmetric.
Tensor cholesky(const Tensor& a);
Eigh eigh(const Tensor& a);

struct Qr {
  Tensor q, r;  // q has as many columns as the shorter side of a.
};
Qr qr(const Tensor& a);

struct Svd {
  Tensor u, s, vh;  // a = u diag(s) vh, and s falls.
};
Svd svd(const Tensor& a, bool full_matrices = true);

// These two take a singular value as 0 unless it is over `cutoff` times the largest. By default
// that is the precision of a's type, times its longer side.
Tensor pinv(const Tensor& a, std::optional<double> cutoff = {});

struct LeastSquares {
  Tensor solution;   // The shortest of the best.
  Tensor residuals;  // The sum of squared errors, for each column of b.
  Tensor rank;
  Tensor singular_values;
};
LeastSquares lstsq(const Tensor& a, const Tensor& b, std::optional<double> cutoff = {});

}  // namespace proa::linalg
