// The CPU's elementwise loops for complex numbers.
#include <complex>

#include "engine/device/cpu/loops.h"
#include "engine/ops/complex.h"
#include "engine/ops/numeric.h"

namespace proa::cpu_kernels {
namespace {

constexpr auto kPower = []<class Z>(Z a, Z b) { return b == Z() ? Z(1) : std::pow(a, b); };

template <class R, class Z = std::complex<R>>
Loop from_complex(const Op* op, DType result) {
  if (op == &op::cast) {
    if (result == DType::boolean) return loop<Z, bool, [](Z z) { return z != Z(); }>;
    if (result == DType::c64) return loop<Z, std::complex<float>, kSame>;
    if (result == DType::c128) return loop<Z, std::complex<double>, kSame>;
    return loop<Z, R, [](Z z) { return z.real(); }>;
  }
  if (op == &op::copy || op == &op::stop_gradient) return copy_loop<Z>;
  if (op == &op::where) return where_loop<Z>;
  if (op == &op::imag) return loop<Z, R, [](Z z) { return z.imag(); }>;
  if (op == &op::conj) return loop<Z, Z, [](Z z) { return std::conj(z); }>;
  if (op == &op::divide) return loop<Z, Z, std::divides<Z>{}>;
  if (op == &op::pow) return loop<Z, Z, kPower>;
  if (op == &op::equal) return loop<Z, bool, std::equal_to<Z>{}>;
  if (op == &op::exp) return loop<Z, Z, [](Z z) { return std::exp(z); }>;
  if (op == &op::log) return loop<Z, Z, [](Z z) { return std::log(z); }>;
  if (op == &op::sqrt) return loop<Z, Z, [](Z z) { return std::sqrt(z); }>;
  if (op == &op::tanh) return loop<Z, Z, [](Z z) { return std::tanh(z); }>;
  if (op == &op::sigmoid) return loop<Z, Z, [](Z z) { return R(1) / (R(1) + std::exp(-z)); }>;
  if (op == &op::sin) return loop<Z, Z, [](Z z) { return std::sin(z); }>;
  if (op == &op::cos) return loop<Z, Z, [](Z z) { return std::cos(z); }>;
  return nullptr;
}

template <class R, class Z = std::complex<R>>
constexpr Loop kFromParts = loop<R, Z, [](R a, R b) { return Z(a, b); }>;

}  // namespace

Loop find_complex_loop(const Op& op, DType operand, DType result) {
  switch (operand) {
    case DType::f32: return kFromParts<float>;
    case DType::f64: return kFromParts<double>;
    case DType::c64: return from_complex<float>(&op, result);
    case DType::c128: return from_complex<double>(&op, result);
    default: return nullptr;
  }
}

}  // namespace proa::cpu_kernels
