#pragma once

#include <optional>

#include "ops/creation.h"

// Operands broadcast as in NumPy, and their types are promoted as in core/dtype.h.
namespace proa {

namespace op {
extern const Op copy, stop_gradient, cast, negative, exp, log, sqrt, tanh, sigmoid, erf, sin, cos,
    round_fp8;
extern const Op add, subtract, multiply, divide, maximum, less, equal, where, random_bits;
}  // namespace op

// A tensor or a plain number.
struct Operand {
  Operand(Tensor value) : tensor(std::move(value)) {}
  Operand(const Variable& value) : tensor(value) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T number) : scalar(number) {}

  Tensor tensor;
  std::optional<Scalar> scalar;
};

// The same value as a node of its own.
Tensor copy(const Tensor& x);

// The same value, with no derivative.
Tensor stop_gradient(const Tensor& x);

Tensor cast(const Tensor& x, DType dtype);

Tensor operator-(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);

// The nearest E4M3 number, ties to even, up to a size of 448. It has no derivative.
Tensor round_fp8(const Tensor& x);

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor operator/(const Operand& a, const Operand& b);  // Never gives an integer.
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);
Tensor less(const Operand& a, const Operand& b);
Tensor equal(const Operand& a, const Operand& b);
Tensor logical_and(const Tensor& a, const Tensor& b);
Tensor logical_or(const Tensor& a, const Tensor& b);
Tensor logical_not(const Tensor& x);
Tensor where(const Tensor& condition, const Operand& if_true, const Operand& if_false);

// core/random.h's function of a key and a counter, on int64 tensors.
Tensor random_bits(const Operand& key, const Operand& counter);

}  // namespace proa
