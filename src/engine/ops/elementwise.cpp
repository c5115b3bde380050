#include "engine/ops/elementwise.h"

#include <numbers>

#include "engine/graph/sharding.h"
#include "engine/ops/complex.h"
#include "engine/ops/movement.h"
#include "engine/ops/pointwise.h"

namespace proa {

using namespace pointwise;

namespace {

Types as_boolean(const Types& inputs, const Attributes& /*attributes*/) {
  return {{DType::boolean, inputs[0].shape}};
}

Types as_stated(const Types& inputs, const Attributes& attributes) {
  return {{attributes[attr::dtype], inputs[0].shape}};
}

Tensors maximum_vjp(const Symbols& t) {
  const Tensor to_x = where(equal(t.x, t.y), t.g * 0.5, where(less(t.y, t.x), t.g, 0));
  return {to_x, t.g - to_x};
}

Tensors where_vjp(const Backward& b) {
  const Tensor& condition = b.inputs[0];
  return {{}, where(condition, b.cotangents[0], 0), where(condition, 0, b.cotangents[0])};
}

Tensor arithmetic(const Op& op, const Operand& a, const Operand& b) {
  return binary(op, a, b, common_type(op.name, a, b).dtype);
}

// A boolean mask takes the type of the tensor that it multiplies.
Operand as_factor(const Operand& x, const Operand& other) {
  const bool is_mask = x.tensor && other.tensor && x.tensor.dtype() == DType::boolean;
  return is_mask ? Operand(cast(x.tensor, other.tensor.dtype())) : x;
}

Tensor ordering(const Op& op, const Operand& a, const Operand& b) {
  return binary(op, a, b, require_ordered(op.name, common_type(op.name, a, b).dtype));
}

Tensor truth(const Tensor& x) {
  return cast(x, DType::boolean);
}

Splits where_splits(const Node& node) {
  return joined_splits(axis_splits(node),
                       {{{kUnsharded, kPartialSum, kPartialSum}, {kPartialSum}}});
}

Splits multiply_splits(const Node& node) {
  return joined_splits(axis_splits(node), {{{kPartialSum, kUnsharded}, {kPartialSum}},
                                           {{kUnsharded, kPartialSum}, {kPartialSum}}});
}

// Integer quotients are rounded, so those of partial sums would not add up.
Splits divide_splits(const Node& node) {
  if (kind_of(node.types[0].dtype) < Kind::real) return axis_splits(node);
  return joined_splits(axis_splits(node), {{{kPartialSum, kUnsharded}, {kPartialSum}}});
}

// Partial sums that were each rounded would not add up to the rounded sum.
Splits cast_splits(const Node& node) {
  const DType from = node.inputs[0].dtype();
  const DType to = node.types[0].dtype;
  const bool widens = kind_of(from) == kind_of(to) && size_of(to) > size_of(from);
  return widens ? linear_splits(node) : axis_splits(node);
}

}  // namespace

// clang-format off
const Op op::copy     = differentiable<[](const Symbols& t) { return Tensors{t.g}; }>("copy", {.shard = linear_splits});
const Op op::cast     = differentiable<[](const Symbols& t) { return Tensors{proa::cast(t.g, t.x.dtype())}; }>("cast", {.infer = as_stated, .shard = cast_splits});
const Op op::negative = differentiable<[](const Symbols& t) { return Tensors{-t.g}; }>("negative", {.shard = linear_splits});
const Op op::exp      = holomorphic<[](const Symbols& t) { return Tensors{t.g * t.z}; }>("exp");
const Op op::log      = holomorphic<[](const Symbols& t) { return Tensors{t.g / t.x}; }>("log");
const Op op::sqrt     = holomorphic<[](const Symbols& t) { return Tensors{t.g * 0.5 / t.z}; }>("sqrt");
const Op op::tanh     = holomorphic<[](const Symbols& t) { return Tensors{t.g * (1 - t.z * t.z)}; }>("tanh");
const Op op::sigmoid  = holomorphic<[](const Symbols& t) { return Tensors{t.g * t.z * (1 - t.z)}; }>("sigmoid");
const Op op::erf      = differentiable<[](const Symbols& t) { return Tensors{t.g * proa::exp(-t.x * t.x) * (2 * std::numbers::inv_sqrtpi)}; }>("erf");
const Op op::sin      = holomorphic<[](const Symbols& t) { return Tensors{t.g * proa::cos(t.x)}; }>("sin");
const Op op::cos      = holomorphic<[](const Symbols& t) { return Tensors{-t.g * proa::sin(t.x)}; }>("cos");
const Op op::add      = differentiable<[](const Symbols& t) { return Tensors{t.g, t.g}; }>("add", {.shard = linear_splits});
const Op op::subtract = differentiable<[](const Symbols& t) { return Tensors{t.g, -t.g}; }>("subtract", {.shard = linear_splits});
const Op op::multiply = holomorphic<[](const Symbols& t) { return Tensors{t.g * t.y, t.g * t.x}; }>("multiply", {.shard = multiply_splits});
const Op op::divide   = holomorphic<[](const Symbols& t) { return Tensors{t.g / t.y, -t.g * t.z / t.y}; }>("divide", {.shard = divide_splits});
const Op op::maximum  = differentiable<maximum_vjp>("maximum");
// clang-format on
const Op op::where{.name = "where",
                   .infer = like_last,
                   .vjp = where_vjp,
                   .elementwise = true,
                   .shard = where_splits,
                   .is_storable = true};
const Op op::stop_gradient = without_derivative("stop_gradient", {.shard = linear_splits});
const Op op::round_fp8 = without_derivative("round_fp8");
const Op op::less = without_derivative("less", {.infer = as_boolean});
const Op op::equal = without_derivative("equal", {.infer = as_boolean});
const Op op::random_bits = without_derivative("random_bits");

// Numbers enter and leave a complex type through the type of its parts.
Tensor cast(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const bool is_from_complex = kind_of(x.dtype()) == Kind::complex;
  const bool changes_kind =
      is_from_complex != (kind_of(dtype) == Kind::complex) && dtype != DType::boolean;
  const DType part = part_dtype(is_from_complex ? x.dtype() : dtype);
  return emit(op::cast, {changes_kind && dtype != part ? cast(x, part) : x},
              {attr::dtype(dtype)})[0];
}

// clang-format off
Tensor copy(const Tensor& x) { return emit(op::copy, {x})[0]; }
Tensor stop_gradient(const Tensor& x) { return emit(op::stop_gradient, {x})[0]; }
Tensor exp(const Tensor& x) { return continuous_function(op::exp, x); }
Tensor log(const Tensor& x) { return continuous_function(op::log, x); }
Tensor sqrt(const Tensor& x) { return continuous_function(op::sqrt, x); }
Tensor tanh(const Tensor& x) { return continuous_function(op::tanh, x); }
Tensor sigmoid(const Tensor& x) { return continuous_function(op::sigmoid, x); }
Tensor erf(const Tensor& x) { return real_function(op::erf, x); }
Tensor sin(const Tensor& x) { return continuous_function(op::sin, x); }
Tensor cos(const Tensor& x) { return continuous_function(op::cos, x); }
Tensor round_fp8(const Tensor& x) { return real_function(op::round_fp8, x); }

Tensor operator+(const Operand& a, const Operand& b) { return arithmetic(op::add, a, b); }
Tensor operator*(const Operand& a, const Operand& b) { return arithmetic(op::multiply, as_factor(a, b), as_factor(b, a)); }
Tensor maximum(const Operand& a, const Operand& b) { return ordering(op::maximum, a, b); }
Tensor less(const Operand& a, const Operand& b) { return ordering(op::less, a, b); }

Tensor logical_and(const Tensor& a, const Tensor& b) { return where(truth(a), truth(b), false); }
Tensor logical_or(const Tensor& a, const Tensor& b) { return where(truth(a), true, truth(b)); }
Tensor logical_not(const Tensor& x) { return equal(truth(x), false); }
// clang-format on

Tensor operator-(const Tensor& x) {
  require_kind("negative", x.dtype(), Kind::integer, Kind::complex);
  return emit(op::negative, {x})[0];
}

Tensor operator-(const Operand& a, const Operand& b) {
  const DType dtype = common_type("subtract", a, b).dtype;
  return binary(op::subtract, a, b, require_kind("subtract", dtype, Kind::integer, Kind::complex));
}

Tensor operator/(const Operand& a, const Operand& b) {
  // A real is divided by a count, such as a mask's sum, which 16 bits may not hold.
  if (a.tensor && b.tensor && kind_of(a.tensor.dtype()) == Kind::real &&
      kind_of(b.tensor.dtype()) == Kind::integer) {
    const DType dtype = a.tensor.dtype();
    return cast(binary(op::divide, a, b, promote(dtype, DType::f32)), dtype);
  }
  return binary(op::divide, a, b, promote(common_type("divide", a, b).dtype, Kind::real));
}

Tensor equal(const Operand& a, const Operand& b) {
  const DType dtype = common_type("equal", a, b).dtype;
  if (kind_of(dtype) == Kind::complex && a.tensor && b.tensor &&
      a.tensor.dtype() != b.tensor.dtype()) {
    throw TypeError("equal: comparisons do not promote {} and {}; cast one of them",
                    name_of(a.tensor.dtype()), name_of(b.tensor.dtype()));
  }
  return binary(op::equal, a, b, dtype);
}

Tensor abs(const Tensor& x) {
  if (x.dtype() <= DType::u8) return x;
  if (kind_of(x.dtype()) == Kind::complex) return hypot(real(x), imag(x));
  return where(equal(x, 0), 0, maximum(x, -x));  // Never -0.
}

Tensor minimum(const Operand& a, const Operand& b) {
  const TensorType type = common_type("minimum", a, b);
  require_ordered("minimum", type.dtype);
  const Tensor x = conform(a, type);
  const Tensor y = conform(b, type);
  return kind_of(type.dtype) == Kind::real ? -maximum(-x, -y) : where(less(x, y), x, y);
}

Tensor where(const Tensor& condition, const Operand& if_true, const Operand& if_false) {
  if (condition.dtype() != DType::boolean) {
    throw TypeError("where: the condition is {}; expected bool", name_of(condition.dtype()));
  }
  TensorType type = common_type("where", if_true, if_false);
  type.shape = broadcast_shapes("where", condition.shape(), type.shape);
  return emit(op::where, {broadcast_to(condition, type.shape), conform(if_true, type),
                          conform(if_false, type)})[0];
}

Tensor random_bits(const Operand& key, const Operand& counter) {
  return binary(op::random_bits, key, counter, DType::i64);
}

}  // namespace proa
