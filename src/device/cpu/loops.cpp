#include "device/cpu/loops.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/random.h"
#include "ops/elementwise.h"

namespace proa::cpu_kernels {
namespace {

// The plain version of each elementwise op, for every type.
template <class In, class Out, auto Function>
void loop(const void* const* in, void* out, int64_t count) {
  const auto operand = [&](int index, int64_t i) {
    return static_cast<Computed<In>>(static_cast<const In*>(in[index])[i]);
  };
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (std::is_invocable_v<decltype(Function), Computed<In>>) {
      static_cast<Out*>(out)[i] = convert<Out>(Function(operand(0, i)));
    } else {
      static_cast<Out*>(out)[i] = convert<Out>(Function(operand(0, i), operand(1, i)));
    }
  }
}

template <class T>
void copy_loop(const void* const* in, void* out, int64_t count) {
  std::memmove(out, in[0], count * sizeof(T));
}

template <class T>
void where_loop(const void* const* in, void* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] =
        static_cast<const T*>(in[static_cast<const bool*>(in[0])[i] ? 1 : 2])[i];
  }
}

// Integers wrap around, as in NumPy.
template <class T>
auto wrapping(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(value);
  } else {
    return value;
  }
}

constexpr auto kSame = [](auto x) { return x; };
constexpr auto kNegative = [](auto x) { return -wrapping(x); };
constexpr auto kAdd = [](auto x, auto y) { return wrapping(x) + wrapping(y); };
constexpr auto kSubtract = [](auto x, auto y) { return wrapping(x) - wrapping(y); };
constexpr auto kMultiply = [](auto x, auto y) { return wrapping(x) * wrapping(y); };
constexpr auto kMaximum = [](auto x, auto y) { return x > y || std::isnan(x) ? x : y; };
constexpr auto kLess = [](auto x, auto y) { return x < y; };
constexpr auto kEqual = [](auto x, auto y) { return x == y; };
constexpr auto kDivide = [](auto x, auto y) { return x / y; };
constexpr auto kExp = [](auto x) { return std::exp(x); };
constexpr auto kLog = [](auto x) { return std::log(x); };
constexpr auto kSqrt = [](auto x) { return std::sqrt(x); };
constexpr auto kTanh = [](auto x) { return std::tanh(x); };
constexpr auto kSigmoid = [](auto x) { return 1 / (1 + std::exp(-x)); };
constexpr auto kErf = [](auto x) { return std::erf(x); };
constexpr auto kSin = [](auto x) { return std::sin(x); };
constexpr auto kCos = [](auto x) { return std::cos(x); };

// The sum's last bit is worth one step of E4M3, so the addition does the rounding.
constexpr auto kRoundFp8 = [](auto x) {
  const float size = std::min(std::fabs(static_cast<float>(x)), 448.0F);
  const uint32_t exponent = std::bit_cast<uint32_t>(std::max(size, 0x1p-6F)) & 0x7F800000;
  const float shift = std::bit_cast<float>(exponent) * 0x1p20F;
  return std::copysign(size + shift - shift, static_cast<float>(x));
};

template <class T>
Loop plain_loop(const Op* op, DType result) {
  if (op == &op::copy || op == &op::stop_gradient) return copy_loop<T>;
  if (op == &op::where) return where_loop<T>;
  if (op == &op::cast) {
    return visit_dtype(result, []<class To>(To) -> Loop { return loop<T, To, kSame>; });
  }
  if (op == &op::negative) return loop<T, T, kNegative>;
  if (op == &op::add) return loop<T, T, kAdd>;
  if (op == &op::subtract) return loop<T, T, kSubtract>;
  if (op == &op::multiply) return loop<T, T, kMultiply>;
  if (op == &op::maximum) return loop<T, T, kMaximum>;
  if (op == &op::less) return loop<T, bool, kLess>;
  if (op == &op::equal) return loop<T, bool, kEqual>;
  if constexpr (std::is_same_v<T, int64_t>) {
    if (op == &op::random_bits)
      return loop<T, T, static_cast<uint64_t (*)(uint64_t, uint64_t)>(random_bits)>;
  }
  if constexpr (!std::is_integral_v<T>) {
    if (op == &op::divide) return loop<T, T, kDivide>;
    if (op == &op::exp) return loop<T, T, kExp>;
    if (op == &op::log) return loop<T, T, kLog>;
    if (op == &op::sqrt) return loop<T, T, kSqrt>;
    if (op == &op::tanh) return loop<T, T, kTanh>;
    if (op == &op::sigmoid) return loop<T, T, kSigmoid>;
    if (op == &op::erf) return loop<T, T, kErf>;
    if (op == &op::sin) return loop<T, T, kSin>;
    if (op == &op::cos) return loop<T, T, kCos>;
    if (op == &op::round_fp8) return loop<T, T, kRoundFp8>;
  }
  throw TypeError("{}: not defined for {}", op->name, name_of(dtype_of<T>()));
}

}  // namespace

Loop find_loop(const Op& op, DType operand, DType result) {
  if (const Loop vectorized = find_vector_loop(op, operand, result)) return vectorized;
  return visit_dtype(operand, [&]<class T>(T) { return plain_loop<T>(&op, result); });
}

}  // namespace proa::cpu_kernels
