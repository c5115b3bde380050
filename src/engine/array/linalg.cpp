// The array API's linear algebra: types, broadcasting, and what follows from the factorizations.
#include "proa/linalg.h"

#include <limits>

#include "engine/ops/linalg.h"
#include "engine/ops/movement.h"
#include "engine/ops/pointwise.h"
#include "proa/array.h"
#include "proa/transforms.h"

namespace proa::linalg {
namespace {

DType result_dtype(std::string_view name, const Tensor& a) {
  return promote(pointwise::require_ordered(name, a.dtype()), Kind::real);
}

Tensor in_float64(std::string_view name, const Tensor& a) {
  result_dtype(name, a);
  if (a.rank() < 2) throw InputError("{}: got {}; expected matrices", name, to_string(a.shape()));
  return cast(a, DType::f64);
}

Tensors factors(const Op& op, const Tensor& a, Attributes attributes = {}) {
  Tensors results = emit(op, {in_float64(op.name, a)}, std::move(attributes));
  for (Tensor& result : results) result = cast(result, result_dtype(op.name, a));
  return results;
}

// The two sides of a x = b, as float64 matrices.
struct Equations {
  Equations(std::string_view name, const Tensor& left, const Tensor& right)
      : dtype(promote(result_dtype(name, left), result_dtype(name, right))),
        is_vector(right.rank() == 1),
        a(in_float64(name, left)),
        b(in_float64(name, is_vector ? expand_dims(right, 1) : right)) {
    if (a.extent(-2) != b.extent(-2)) {
      throw InputError("{}: {} does not fit the matrices {}", name, to_string(right.shape()),
                       to_string(left.shape()));
    }
  }

  Tensor as_solution(const Tensor& x) const {
    return cast(is_vector ? squeeze(x, {-1}) : x, dtype);
  }

  DType dtype;
  bool is_vector;
  Tensor a, b;
};

Shape batch_of(const Tensor& x) {
  return {x.shape().begin(), x.shape().end() - 2};
}

Tensor with_batch(const Tensor& x, Shape batch) {
  batch.insert(batch.end(), x.shape().end() - 2, x.shape().end());
  return broadcast_to(x, batch);
}

double cutoff_for(const Tensor& a, std::optional<double> given) {
  const double precision = a.dtype() == DType::f64 || kind_of(a.dtype()) < Kind::real
                               ? std::numeric_limits<double>::epsilon()
                               : std::numeric_limits<float>::epsilon();
  return given.value_or(precision * static_cast<double>(std::max(a.extent(-2), a.extent(-1))));
}

Tensor is_above_cutoff(const Tensor& values, double cutoff) {
  return less(slice(values, -1, 0, 1) * cutoff, values);
}

// Golub and Pereyra's derivative. That of the SVD would fail wherever two values are equal.
Tensors pseudo_inverse_rule(const Tensors& arguments, const Tensors& results,
                            const Tensors& cotangents) {
  const Tensor& a = arguments[0];
  const Tensor& p = results[0];
  const Tensor& g = cotangents[0];
  const Tensor left = matmul(matmul(transpose(g), p), transpose(p));
  const Tensor right = matmul(transpose(p), matmul(p, transpose(g)));
  const Tensor pa = matmul(p, a);
  return {left - matmul(a, matmul(p, left)) + right - matmul(right, pa) -
          matmul(transpose(p), matmul(g, transpose(p)))};
}

Tensor pseudo_inverse(const Tensor& wide, double cutoff) {
  const auto by_svd = [cutoff](const Tensors& arguments) {
    const auto [u, s, vh] = svd(arguments[0], false);
    const Tensor inverses = where(is_above_cutoff(s, cutoff), 1 / s, 0);
    return Tensors{matmul(transpose(vh) * expand_dims(inverses, -2), transpose(u))};
  };
  return custom_vjp(by_svd, pseudo_inverse_rule)({wide})[0];
}

}  // namespace

Tensor solve(const Tensor& a, const Tensor& b) {
  const Equations given("solve", a, b);
  const Shape batch = broadcast_shapes("solve", batch_of(given.a), batch_of(given.b));
  return given.as_solution(
      emit(op::solve, {with_batch(given.a, batch), with_batch(given.b, batch)})[0]);
}

Tensor inv(const Tensor& a) {
  const int64_t size = in_float64("inv", a).extent(-2);
  return solve(a, eye(size, size, result_dtype("inv", a)));
}

Determinant slogdet(const Tensor& a) {
  const Tensors results = factors(op::slogdet, a);
  return {results[0], results[1]};
}

Tensor det(const Tensor& a) {
  const auto [sign, log_abs] = slogdet(in_float64("det", a));
  return cast(sign * exp(log_abs), result_dtype("det", a));
}

Tensor cholesky(const Tensor& a) {
  return factors(op::cholesky, a)[0];
}

Eigh eigh(const Tensor& a) {
  const Tensors results = factors(op::eigh, a);
  return {results[0], results[1]};
}

// The first columns of a wide matrix decide q.
Qr qr(const Tensor& a) {
  const Tensor wide = in_float64("qr", a);
  const int64_t count = std::min(a.extent(-2), a.extent(-1));
  Tensors parts = emit(op::qr, {slice(wide, -1, 0, count)});
  if (count < a.extent(-1)) {
    const Tensor rest = matmul(transpose(parts[0]), slice(wide, -1, count, a.extent(-1)));
    parts[1] = concat({parts[1], rest}, -1);
  }
  const DType dtype = result_dtype("qr", a);
  return {cast(parts[0], dtype), cast(parts[1], dtype)};
}

Svd svd(const Tensor& a, bool full_matrices) {
  const Tensors results = factors(op::svd, a, {attr::full_matrices(full_matrices)});
  return {results[0], results[1], results[2]};
}

Tensor pinv(const Tensor& a, std::optional<double> cutoff) {
  const Tensor wide = in_float64("pinv", a);
  return cast(pseudo_inverse(wide, cutoff_for(a, cutoff)), result_dtype("pinv", a));
}

LeastSquares lstsq(const Tensor& a, const Tensor& b, std::optional<double> cutoff) {
  const Equations given("lstsq", a, b);
  const double least = cutoff_for(a, cutoff);
  const Tensor x = matmul(pseudo_inverse(given.a, least), given.b);
  const Tensor values = svd(given.a, false).s;
  return {given.as_solution(x), cast(sum(square(matmul(given.a, x) - given.b), {-2}), given.dtype),
          sum(is_above_cutoff(values, least), {-1}), cast(values, given.dtype)};
}

}  // namespace proa::linalg
