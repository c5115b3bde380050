#include "ops/elementwise.h"

#include <numbers>

#include "ops/movement.h"

namespace proa {
namespace {

Types like_last(const Types& inputs, const Attributes& /*attributes*/) {
  return {inputs.back()};
}

Types as_boolean(const Types& inputs, const Attributes& /*attributes*/) {
  return {{DType::boolean, inputs[0].shape}};
}

Types as_stated(const Types& inputs, const Attributes& attributes) {
  return {{attributes.dtype("dtype"), inputs[0].shape}};
}

// The usual names in a derivative: z = f(x, y), and g is the cotangent of z.
struct Terms {
  const Tensor& x;
  const Tensor& y;
  const Tensor& z;
  const Tensor& g;
};

template <auto Rule>
constexpr Op differentiable(std::string_view name, decltype(Op::infer) infer = like_last) {
  return {.name = name,
          .infer = infer,
          .vjp = [](const Backward& b) -> Tensors {
            return Rule(Terms{b.inputs[0], b.inputs.back(), b.outputs[0], b.cotangents[0]});
          },
          .elementwise = true};
}

Tensors maximum_vjp(const Terms& t) {
  const Tensor to_x = where(equal(t.x, t.y), t.g * 0.5, where(less(t.y, t.x), t.g, 0));
  return {to_x, t.g - to_x};
}

Tensors where_vjp(const Backward& b) {
  const Tensor& condition = b.inputs[0];
  return {{}, where(condition, b.cotangents[0], 0), where(condition, 0, b.cotangents[0])};
}

DType common_dtype(std::string_view op, const Operand& a, const Operand& b) {
  if (a.scalar && b.scalar) return promote(promote(DType::boolean, a.scalar->kind), b.scalar->kind);
  if (a.scalar) return promote(b.tensor.dtype(), a.scalar->kind);
  if (b.scalar) return promote(a.tensor.dtype(), b.scalar->kind);
  try {
    return promote(a.tensor.dtype(), b.tensor.dtype());
  } catch (const TypeError& error) {
    throw TypeError("{}: {}", op, error.what());
  }
}

Shape common_shape(std::string_view op, const Operand& a, const Operand& b) {
  return broadcast_shapes(op, a.scalar ? Shape{} : a.tensor.shape(),
                          b.scalar ? Shape{} : b.tensor.shape());
}

Tensor conform(const Operand& operand, const TensorType& type) {
  if (operand.scalar) return full(type, *operand.scalar);
  return broadcast_to(cast(operand.tensor, type.dtype), type.shape);
}

Tensor binary(const Op& op, const Operand& a, const Operand& b, DType dtype) {
  const TensorType type{dtype, common_shape(op.name, a, b)};
  return emit(op, {conform(a, type), conform(b, type)})[0];
}

Tensor binary(const Op& op, const Operand& a, const Operand& b) {
  return binary(op, a, b, common_dtype(op.name, a, b));
}

Tensor real_function(const Op& op, const Tensor& x) {
  return emit(op, {cast(x, promote(x.dtype(), Kind::real))})[0];
}

Tensor truth(const Tensor& x) {
  return cast(x, DType::boolean);
}

}  // namespace

// clang-format off
const Op op::copy     = differentiable<[](const Terms& t) { return Tensors{t.g}; }>("copy");
const Op op::cast     = differentiable<[](const Terms& t) { return Tensors{proa::cast(t.g, t.x.dtype())}; }>("cast", as_stated);
const Op op::negative = differentiable<[](const Terms& t) { return Tensors{-t.g}; }>("negative");
const Op op::exp      = differentiable<[](const Terms& t) { return Tensors{t.g * t.z}; }>("exp");
const Op op::log      = differentiable<[](const Terms& t) { return Tensors{t.g / t.x}; }>("log");
const Op op::sqrt     = differentiable<[](const Terms& t) { return Tensors{t.g * 0.5 / t.z}; }>("sqrt");
const Op op::tanh     = differentiable<[](const Terms& t) { return Tensors{t.g * (1 - t.z * t.z)}; }>("tanh");
const Op op::sigmoid  = differentiable<[](const Terms& t) { return Tensors{t.g * t.z * (1 - t.z)}; }>("sigmoid");
const Op op::erf      = differentiable<[](const Terms& t) { return Tensors{t.g * proa::exp(-t.x * t.x) * (2 * std::numbers::inv_sqrtpi)}; }>("erf");
const Op op::sin      = differentiable<[](const Terms& t) { return Tensors{t.g * proa::cos(t.x)}; }>("sin");
const Op op::cos      = differentiable<[](const Terms& t) { return Tensors{-t.g * proa::sin(t.x)}; }>("cos");
const Op op::add      = differentiable<[](const Terms& t) { return Tensors{t.g, t.g}; }>("add");
const Op op::subtract = differentiable<[](const Terms& t) { return Tensors{t.g, -t.g}; }>("subtract");
const Op op::multiply = differentiable<[](const Terms& t) { return Tensors{t.g * t.y, t.g * t.x}; }>("multiply");
const Op op::divide   = differentiable<[](const Terms& t) { return Tensors{t.g / t.y, -t.g * t.z / t.y}; }>("divide");
const Op op::maximum  = differentiable<maximum_vjp>("maximum");
// clang-format on
const Op op::where{.name = "where", .infer = like_last, .vjp = where_vjp, .elementwise = true};
const Op op::stop_gradient{.name = "stop_gradient", .infer = like_last, .elementwise = true};
const Op op::round_fp8{.name = "round_fp8", .infer = like_last, .elementwise = true};
const Op op::less{.name = "less", .infer = as_boolean, .elementwise = true};
const Op op::equal{.name = "equal", .infer = as_boolean, .elementwise = true};
const Op op::random_bits{.name = "random_bits", .infer = like_last, .elementwise = true};

Tensor cast(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : emit(op::cast, {x}, {{"dtype", dtype}})[0];
}

// clang-format off
Tensor copy(const Tensor& x) { return emit(op::copy, {x})[0]; }
Tensor stop_gradient(const Tensor& x) { return emit(op::stop_gradient, {x})[0]; }
Tensor operator-(const Tensor& x) { return emit(op::negative, {x})[0]; }
Tensor exp(const Tensor& x) { return real_function(op::exp, x); }
Tensor log(const Tensor& x) { return real_function(op::log, x); }
Tensor sqrt(const Tensor& x) { return real_function(op::sqrt, x); }
Tensor tanh(const Tensor& x) { return real_function(op::tanh, x); }
Tensor sigmoid(const Tensor& x) { return real_function(op::sigmoid, x); }
Tensor erf(const Tensor& x) { return real_function(op::erf, x); }
Tensor sin(const Tensor& x) { return real_function(op::sin, x); }
Tensor cos(const Tensor& x) { return real_function(op::cos, x); }
Tensor round_fp8(const Tensor& x) { return real_function(op::round_fp8, x); }

Tensor operator+(const Operand& a, const Operand& b) { return binary(op::add, a, b); }
Tensor operator-(const Operand& a, const Operand& b) { return binary(op::subtract, a, b); }
Tensor operator*(const Operand& a, const Operand& b) { return binary(op::multiply, a, b); }
Tensor maximum(const Operand& a, const Operand& b) { return binary(op::maximum, a, b); }
Tensor less(const Operand& a, const Operand& b) { return binary(op::less, a, b); }
Tensor equal(const Operand& a, const Operand& b) { return binary(op::equal, a, b); }

Tensor logical_and(const Tensor& a, const Tensor& b) { return where(truth(a), truth(b), false); }
Tensor logical_or(const Tensor& a, const Tensor& b) { return where(truth(a), true, truth(b)); }
Tensor logical_not(const Tensor& x) { return equal(truth(x), false); }
// clang-format on

Tensor operator/(const Operand& a, const Operand& b) {
  return binary(op::divide, a, b, promote(common_dtype("divide", a, b), Kind::real));
}

Tensor abs(const Tensor& x) {
  return maximum(x, -x);
}

Tensor minimum(const Operand& a, const Operand& b) {
  const TensorType type{common_dtype("minimum", a, b), common_shape("minimum", a, b)};
  const Tensor x = conform(a, type);
  const Tensor y = conform(b, type);
  return kind_of(type.dtype) == Kind::real ? -maximum(-x, -y) : where(less(x, y), x, y);
}

Tensor where(const Tensor& condition, const Operand& if_true, const Operand& if_false) {
  if (condition.dtype() != DType::boolean) {
    throw TypeError("where: the condition is {}; expected bool", name_of(condition.dtype()));
  }
  const TensorType type{
      common_dtype("where", if_true, if_false),
      broadcast_shapes("where", condition.shape(), common_shape("where", if_true, if_false))};
  return emit(op::where, {broadcast_to(condition, type.shape), conform(if_true, type),
                          conform(if_false, type)})[0];
}

Tensor random_bits(const Operand& key, const Operand& counter) {
  return binary(op::random_bits, key, counter, DType::i64);
}

}  // namespace proa
