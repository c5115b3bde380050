// The derivatives are from Giles, "Collected matrix derivative results" (2008), and Seeger et al.,
// "Auto-differentiating linear algebra" (2017).
#include "engine/ops/linalg.h"

#include "core/error.h"
#include "engine/ops/creation.h"

namespace proa {
namespace {

// The sizes of an op's first operand.
struct MatrixSizes {
  MatrixSizes(std::string_view name, const TensorType& type) {
    if (type.dtype != DType::f64 || type.shape.size() < 2 || type.shape.end()[-2] == 0 ||
        type.shape.back() == 0)
      throw InputError("{}: got {}; expected matrices with elements", name, to_string(type.shape));
    batch.assign(type.shape.begin(), type.shape.end() - 2);
    rows = type.shape.end()[-2];
    columns = type.shape.back();
  }

  static MatrixSizes square(std::string_view name, const TensorType& type) {
    MatrixSizes a(name, type);
    if (a.rows != a.columns)
      throw InputError("{}: got {}; expected square matrices", name, to_string(type.shape));
    return a;
  }

  // The type of a result that has this shape for each matrix.
  TensorType each(const Shape& own) const {
    Shape shape = batch;
    shape.insert(shape.end(), own.begin(), own.end());
    return {DType::f64, shape};
  }

  Shape batch;
  int64_t rows = 0, columns = 0;
};

Types solve_type(const Types& inputs, const Attributes& /*attributes*/) {
  const MatrixSizes a = MatrixSizes::square("solve", inputs[0]);
  if (inputs[1] != a.each({a.rows, MatrixSizes("solve", inputs[1]).columns})) {
    throw InputError("solve: {} does not fit the matrices {}", to_string(inputs[1].shape),
                     to_string(inputs[0].shape));
  }
  return {inputs[1]};
}

Types slogdet_type(const Types& inputs, const Attributes& /*attributes*/) {
  const TensorType number = MatrixSizes::square("slogdet", inputs[0]).each({});
  return {number, number};
}

Types cholesky_type(const Types& inputs, const Attributes& /*attributes*/) {
  MatrixSizes::square("cholesky", inputs[0]);
  return {inputs[0]};
}

Types qr_type(const Types& inputs, const Attributes& /*attributes*/) {
  const MatrixSizes a("qr", inputs[0]);
  if (a.rows < a.columns) throw InputError("qr: {} is too wide", to_string(inputs[0].shape));
  return {inputs[0], a.each({a.columns, a.columns})};
}

Types eigh_type(const Types& inputs, const Attributes& /*attributes*/) {
  const MatrixSizes a = MatrixSizes::square("eigh", inputs[0]);
  return {a.each({a.rows}), inputs[0]};
}

Types svd_type(const Types& inputs, const Attributes& attributes) {
  const MatrixSizes a("svd", inputs[0]);
  const int64_t count = std::min(a.rows, a.columns);
  const bool is_full = attributes[attr::full_matrices];
  return {a.each({a.rows, is_full ? a.rows : count}), a.each({count}),
          a.each({is_full ? a.columns : count, a.columns})};
}

// For a square matrix, each element's row less its column.
Tensor below_diagonal(const Tensor& x) {
  return expand_dims(iota(x.extent(-1)), 1) - iota(x.extent(-1));
}

// The symmetric matrix that has this one's lower triangle.
Tensor mirror_lower(const Tensor& x) {
  return where(less(below_diagonal(x), 0), transpose(x), x);
}

Tensor symmetric_part(const Tensor& x) {
  return (x + transpose(x)) / 2;
}

Tensor solved(const Tensor& a, const Tensor& b) {
  return emit(op::solve, {a, b})[0];
}

Tensor scale_columns(const Tensor& x, const Tensor& factors) {
  return x * expand_dims(factors, -2);
}

// x[i, j] / (values[j] - values[i]), or 0 where x is. Equal values among vectors that the loss does
// not read then do no harm.
Tensor over_gaps(const Tensor& x, const Tensor& values) {
  const Tensor gaps = expand_dims(values, -2) - expand_dims(values, -1);
  return x / where(logical_and(equal(gaps, 0), equal(x, 0)), 1, gaps);
}

// Twice the antisymmetric part of vectors^T cotangent: how the vectors turn among themselves.
Tensor turning(const Tensor& vectors, const Tensor& cotangent) {
  const Tensor inner = matmul(transpose(vectors), cotangent);
  return inner - transpose(inner);
}

Tensor cotangent_or_zeros(const Backward& back, size_t output) {
  return back.cotangents[output] ? back.cotangents[output] : zeros(back.outputs[output].type());
}

Tensors solve_vjp(const Backward& back) {
  const Tensor of_b = solved(transpose(back.inputs[0]), back.cotangents[0]);
  return {-matmul(of_b, transpose(back.outputs[0])), of_b};
}

Tensors slogdet_vjp(const Backward& back) {
  if (!back.cotangents[1]) return {};
  const Tensor& a = back.inputs[0];
  const Tensor scale = expand_dims(expand_dims(back.cotangents[1], -1), -1);
  return {solved(transpose(a), where(equal(below_diagonal(a), 0), scale, 0))};
}

Tensors cholesky_vjp(const Backward& back) {
  const Tensor upper = transpose(back.outputs[0]);
  const Tensor middle = mirror_lower(matmul(upper, back.cotangents[0])) / 2;
  return {symmetric_part(solved(upper, transpose(solved(upper, middle))))};
}

Tensors qr_vjp(const Backward& back) {
  const Tensor& q = back.outputs[0];
  const Tensor& r = back.outputs[1];
  const Tensor of_q = cotangent_or_zeros(back, 0);
  const Tensor middle =
      mirror_lower(matmul(r, transpose(cotangent_or_zeros(back, 1))) - matmul(transpose(of_q), q));
  return {transpose(solved(r, transpose(of_q + matmul(q, middle))))};
}

Tensors eigh_vjp(const Backward& back) {
  const Tensor& vectors = back.outputs[1];
  Tensor left = scale_columns(vectors, cotangent_or_zeros(back, 0));
  if (const Tensor& of_vectors = back.cotangents[1])
    left = left + matmul(vectors, over_gaps(turning(vectors, of_vectors) / 2, back.outputs[0]));
  return {matmul(left, transpose(vectors))};
}

// The part of op::svd's derivative that comes through u. That through v is its transpose.
Tensor through_left_vectors(const Tensor& u, const Tensor& s, const Tensor& v, const Tensor& of_u) {
  Tensor left = scale_columns(matmul(u, over_gaps(turning(u, of_u), s * s)), s);
  if (u.extent(-2) > u.extent(-1)) {
    const Tensor outside = of_u - matmul(u, matmul(transpose(u), of_u));
    const Tensor divisor = expand_dims(s, -2);
    left = left + outside / where(logical_and(equal(divisor, 0), equal(outside, 0)), 1, divisor);
  }
  return matmul(left, transpose(v));
}

Tensors svd_vjp(const Backward& back) {
  const Tensors thin =
      back.attributes[attr::full_matrices] ? emit(op::svd, back.inputs) : back.outputs;
  const Tensor& u = thin[0];
  const Tensor& s = thin[1];
  const Tensor v = transpose(thin[2]);
  const Tensor& of_u = back.cotangents[0];
  const Tensor of_v = back.cotangents[2] ? transpose(back.cotangents[2]) : Tensor();
  if ((of_u && of_u.type() != u.type()) || (of_v && of_v.type() != v.type()))
    throw InputError("svd: the extra vectors have no derivative; set full_matrices to false");
  Tensor total = matmul(scale_columns(u, cotangent_or_zeros(back, 1)), transpose(v));
  if (of_u) total = total + through_left_vectors(u, s, v, of_u);
  if (of_v) total = total + transpose(through_left_vectors(v, s, u, of_v));
  return {total};
}

}  // namespace

const Op op::solve{.name = "solve", .infer = solve_type, .vjp = solve_vjp, .is_storable = true};
const Op op::slogdet{
    .name = "slogdet", .infer = slogdet_type, .vjp = slogdet_vjp, .is_storable = true};
const Op op::cholesky{
    .name = "cholesky", .infer = cholesky_type, .vjp = cholesky_vjp, .is_storable = true};
const Op op::qr{.name = "qr", .infer = qr_type, .vjp = qr_vjp, .is_storable = true};
const Op op::eigh{.name = "eigh", .infer = eigh_type, .vjp = eigh_vjp, .is_storable = true};
const Op op::svd{.name = "svd", .infer = svd_type, .vjp = svd_vjp, .is_storable = true};

}  // namespace proa
