// The elementwise ops, as functions of single numbers. They stand outside Highway's namespaces,
// where GCC would not inline them.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace proa::cpu_kernels {

// Integers wrap around, as in NumPy.
template <class T>
auto wrapping(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(value);
  } else {
    return value;
  }
}

inline constexpr auto kNegative = [](auto x) { return -wrapping(x); };
inline constexpr auto kAdd = [](auto x, auto y) { return wrapping(x) + wrapping(y); };
inline constexpr auto kSubtract = [](auto x, auto y) { return wrapping(x) - wrapping(y); };
inline constexpr auto kMultiply = [](auto x, auto y) { return wrapping(x) * wrapping(y); };
inline constexpr auto kMaximum = [](auto x, auto y) { return x > y || std::isnan(x) ? x : y; };
inline constexpr auto kMinimum = [](auto x, auto y) { return x < y || std::isnan(x) ? x : y; };
inline constexpr auto kLess = [](auto x, auto y) { return x < y; };
inline constexpr auto kEqual = [](auto x, auto y) { return x == y; };
inline constexpr auto kDivide = [](auto x, auto y) { return x / y; };
inline constexpr auto kExp = [](auto x) { return std::exp(x); };
inline constexpr auto kLog = [](auto x) { return std::log(x); };
inline constexpr auto kSqrt = [](auto x) { return std::sqrt(x); };
inline constexpr auto kTanh = [](auto x) { return std::tanh(x); };
inline constexpr auto kSigmoid = [](auto x) { return 1 / (1 + std::exp(-x)); };
inline constexpr auto kErf = [](auto x) { return std::erf(x); };
inline constexpr auto kSin = [](auto x) { return std::sin(x); };
inline constexpr auto kCos = [](auto x) { return std::cos(x); };

inline constexpr auto kExpm1 = [](auto x) { return std::expm1(x); };
inline constexpr auto kLog1p = [](auto x) { return std::log1p(x); };
inline constexpr auto kAsinh = [](auto x) { return std::asinh(x); };
inline constexpr auto kFloor = [](auto x) { return std::floor(x); };
inline constexpr auto kRound = [](auto x) { return std::nearbyint(x); };
inline constexpr auto kPow = [](auto x, auto y) { return std::pow(x, y); };
inline constexpr auto kFmod = [](auto x, auto y) { return std::fmod(x, y); };
inline constexpr auto kAtan2 = [](auto x, auto y) { return std::atan2(x, y); };
inline constexpr auto kHypot = [](auto x, auto y) { return std::hypot(x, y); };
inline constexpr auto kCopysign = [](auto x, auto y) { return std::copysign(x, y); };
inline constexpr auto kShiftLeft = [](int64_t x, int64_t y) { return wrapping(x) << (y & 63); };
inline constexpr auto kShiftRight = [](int64_t x, int64_t y) { return x >> (y & 63); };

// The processor would trap on the lowest number divided by -1.
inline constexpr auto kQuotient = [](int64_t x, int64_t y) {
  return y == 0 ? 0 : y == -1 ? -wrapping(x) : wrapping(x / y);
};

// The sum's last bit is worth one step of E4M3, so the addition does the rounding.
inline constexpr auto kRoundFp8 = [](auto x) {
  const float size = std::min(std::fabs(static_cast<float>(x)), 448.0F);
  const uint32_t exponent = std::bit_cast<uint32_t>(std::max(size, 0x1p-6F)) & 0x7F800000;
  const float shift = std::bit_cast<float>(exponent) * 0x1p20F;
  return std::copysign(size + shift - shift, static_cast<float>(x));
};

}  // namespace proa::cpu_kernels
