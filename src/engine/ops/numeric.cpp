#include "engine/ops/numeric.h"

#include <cmath>

#include "engine/ops/pointwise.h"

namespace proa {

using namespace pointwise;

namespace {

// The exponents that are kept away from zero keep higher derivatives finite too.
Tensors pow_vjp(const Symbols& t) {
  return {t.g * t.y * pow(t.x, where(equal(t.y, 0), 1, t.y) - 1),
          t.g * t.z * log(where(equal(t.x, 0), 1, t.x))};
}

Tensors fmod_vjp(const Symbols& t) {
  return {t.g, -t.g * round((t.x - t.z) / t.y)};
}

Tensors atan2_vjp(const Symbols& t) {
  const Tensor square = t.x * t.x + t.y * t.y;
  const Tensor scaled = t.g / where(equal(square, 0), 1, square);
  return {scaled * t.y, -scaled * t.x};
}

Tensors hypot_vjp(const Symbols& t) {
  const Tensor scaled = t.g / where(equal(t.z, 0), 1, t.z);
  return {scaled * t.x, scaled * t.y};
}

Tensors copysign_vjp(const Symbols& t) {
  return {where(equal(t.x, 0), 0, where(equal(t.x, t.z), t.g, -t.g))};
}

Tensor of_reals(const Op& op, const Operand& a, const Operand& b) {
  return binary(op, a, b,
                promote(require_ordered(op.name, common_type(op.name, a, b).dtype), Kind::real));
}

Tensor of_bits(const Op& op, const Operand& a, const Operand& b, Kind lowest = Kind::boolean) {
  return binary(op, a, b,
                require_kind(op.name, common_type(op.name, a, b).dtype, lowest, Kind::integer));
}

Tensor to_whole(const Op& op, const Tensor& x) {
  return kind_of(x.dtype()) < Kind::real ? x : real_function(op, x);
}

Tensor whole_power(const Tensor& x, int exponent) {
  if (exponent == 0) return full(x.type(), 1);
  if (exponent == 1) return x;
  const Tensor square = whole_power(x * x, exponent / 2);
  return exponent % 2 == 0 ? square : square * x;
}

// By squaring. A negative exponent gives the reciprocal, rounded towards zero.
Tensor power_of_integers(const Tensor& base, const Tensor& exponent) {
  Tensor result = full(base.type(), 1);
  Tensor square = base;
  for (int bit = 0; bit < 8 * size_of(base.dtype()); ++bit, square = square * square) {
    const Tensor is_set = equal(bitwise_and(bitwise_right_shift(exponent, bit), 1), 1);
    result = where(is_set, result * square, result);
  }
  return where(logical_and(less(exponent, 0), logical_not(equal(abs(base), 1))), 0, result);
}

// a = quotient * b + rest, where the rest has the sign of b.
struct Division {
  Division(std::string_view name, const Operand& dividend, const Operand& divisor) {
    const TensorType type = common_type(name, dividend, divisor);
    require_kind(name, type.dtype, Kind::integer, Kind::real);
    const Tensor a = conform(dividend, type);
    const Tensor b = conform(divisor, type);
    const Tensor by_zero = equal(b, 0);
    if (kind_of(type.dtype) == Kind::real) {
      rest = emit(op::fmod, {a, b})[0];
      quotient = stop_gradient(where(by_zero, a / b, round((a - rest) / b)));
    } else {
      quotient = where(by_zero, 0, emit(op::divide, {a, where(by_zero, 1, b)})[0]);
      rest = where(by_zero, 0, a - quotient * b);
    }
    const Tensor is_past = where(less(b, 0), less(0, rest), less(rest, 0));
    quotient = where(is_past, quotient - 1, quotient);
    rest = where(is_past, rest + b, rest);
  }

  Tensor quotient, rest;
};

Tensor shifted(const Op& op, const Operand& a, const Operand& b, const Tensor& all_out) {
  return where(less(conform(b, all_out.type()), 64), of_bits(op, a, b, Kind::integer), all_out);
}

}  // namespace

// clang-format off
const Op op::expm1    = differentiable<[](const Symbols& t) { return Tensors{t.g * (t.z + 1)}; }>("expm1");
const Op op::log1p    = differentiable<[](const Symbols& t) { return Tensors{t.g / (t.x + 1)}; }>("log1p");
const Op op::asinh    = differentiable<[](const Symbols& t) { return Tensors{t.g / proa::hypot(t.x, 1)}; }>("asinh");
const Op op::pow      = holomorphic<pow_vjp>("pow");
const Op op::fmod     = differentiable<fmod_vjp>("fmod");
const Op op::atan2    = differentiable<atan2_vjp>("atan2");
const Op op::hypot    = differentiable<hypot_vjp>("hypot");
const Op op::copysign = differentiable<copysign_vjp>("copysign");
const Op op::floor       = without_derivative("floor");
const Op op::round       = without_derivative("round");
const Op op::bitwise_and = without_derivative("bitwise_and");
const Op op::bitwise_or  = without_derivative("bitwise_or");
const Op op::bitwise_xor = without_derivative("bitwise_xor");
const Op op::shift_left  = without_derivative("shift_left");
const Op op::shift_right = without_derivative("shift_right");

Tensor expm1(const Tensor& x) { return real_function(op::expm1, x); }
Tensor log1p(const Tensor& x) { return real_function(op::log1p, x); }
Tensor asinh(const Tensor& x) { return real_function(op::asinh, x); }
Tensor floor(const Tensor& x) { return to_whole(op::floor, x); }
Tensor round(const Tensor& x) { return to_whole(op::round, x); }

Tensor floor_divide(const Operand& a, const Operand& b) { return Division("floor_divide", a, b).quotient; }
Tensor remainder(const Operand& a, const Operand& b) { return Division("remainder", a, b).rest; }
Tensor atan2(const Operand& y, const Operand& x) { return of_reals(op::atan2, y, x); }
Tensor hypot(const Operand& a, const Operand& b) { return of_reals(op::hypot, a, b); }
Tensor copysign(const Operand& size, const Operand& sign) { return of_reals(op::copysign, size, sign); }
Tensor bitwise_and(const Operand& a, const Operand& b) { return of_bits(op::bitwise_and, a, b); }
Tensor bitwise_or(const Operand& a, const Operand& b) { return of_bits(op::bitwise_or, a, b); }
Tensor bitwise_xor(const Operand& a, const Operand& b) { return of_bits(op::bitwise_xor, a, b); }
// clang-format on

Tensor bitwise_left_shift(const Operand& a, const Operand& b) {
  return shifted(op::shift_left, a, b, zeros(common_type("bitwise_left_shift", a, b)));
}

Tensor bitwise_right_shift(const Operand& a, const Operand& b) {
  return shifted(op::shift_right, a, b,
                 of_bits(op::shift_right, conform(a, common_type("bitwise_right_shift", a, b)), 63,
                         Kind::integer));
}

Tensor pow(const Operand& base, const Operand& exponent) {
  constexpr int kMostProducts = 8;
  const TensorType type = common_type("pow", base, exponent);
  require_kind("pow", type.dtype, Kind::integer, Kind::complex);
  const Tensor x = conform(base, type);
  if (exponent.scalar && exponent.scalar->imaginary == 0) {
    const double number =
        std::visit([](auto value) -> double { return value; }, exponent.scalar->value);
    if (number >= 0 && number <= kMostProducts && number == std::floor(number))
      return whole_power(x, static_cast<int>(number));
    if (kind_of(type.dtype) == Kind::real && number == 0.5) return sqrt(x);
    if (kind_of(type.dtype) == Kind::real && number == -1) return 1 / x;
  }
  const Tensor y = conform(exponent, type);
  return kind_of(type.dtype) == Kind::integer ? power_of_integers(x, y) : emit(op::pow, {x, y})[0];
}

}  // namespace proa
