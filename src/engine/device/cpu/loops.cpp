// The plain loops, which are compiled for each instruction set so that the compiler can vectorize
// them.
#include "engine/device/cpu/loops.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/random.h"
#include "engine/ops/extremes.h"
#include "engine/ops/numeric.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/loops.cpp"
#include <hwy/foreach_target.h>

#include "engine/device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

// Integers wrap around, as in NumPy.
template <class T>
auto wrapping(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(value);
  } else {
    return value;
  }
}

constexpr auto kNegative = [](auto x) { return -wrapping(x); };
constexpr auto kAdd = [](auto x, auto y) { return wrapping(x) + wrapping(y); };
constexpr auto kSubtract = [](auto x, auto y) { return wrapping(x) - wrapping(y); };
constexpr auto kMultiply = [](auto x, auto y) { return wrapping(x) * wrapping(y); };
constexpr auto kMaximum = [](auto x, auto y) { return x > y || std::isnan(x) ? x : y; };
constexpr auto kMinimum = [](auto x, auto y) { return x < y || std::isnan(x) ? x : y; };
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

constexpr auto kExpm1 = [](auto x) { return std::expm1(x); };
constexpr auto kLog1p = [](auto x) { return std::log1p(x); };
constexpr auto kAsinh = [](auto x) { return std::asinh(x); };
constexpr auto kFloor = [](auto x) { return std::floor(x); };
constexpr auto kRound = [](auto x) { return std::nearbyint(x); };
constexpr auto kPow = [](auto x, auto y) { return std::pow(x, y); };
constexpr auto kFmod = [](auto x, auto y) { return std::fmod(x, y); };
constexpr auto kAtan2 = [](auto x, auto y) { return std::atan2(x, y); };
constexpr auto kHypot = [](auto x, auto y) { return std::hypot(x, y); };
constexpr auto kCopysign = [](auto x, auto y) { return std::copysign(x, y); };
constexpr auto kShiftLeft = [](int64_t x, int64_t y) { return wrapping(x) << (y & 63); };
constexpr auto kShiftRight = [](int64_t x, int64_t y) { return x >> (y & 63); };

// The processor would trap on the lowest number divided by -1.
constexpr auto kQuotient = [](int64_t x, int64_t y) {
  return y == 0 ? 0 : y == -1 ? -wrapping(x) : wrapping(x / y);
};

// The sum's last bit is worth one step of E4M3, so the addition does the rounding.
constexpr auto kRoundFp8 = [](auto x) {
  const float size = std::min(std::fabs(static_cast<float>(x)), 448.0F);
  const uint32_t exponent = std::bit_cast<uint32_t>(std::max(size, 0x1p-6F)) & 0x7F800000;
  const float shift = std::bit_cast<float>(exponent) * 0x1p20F;
  return std::copysign(size + shift - shift, static_cast<float>(x));
};

// GCC's -O2 vectorizes a loop only if it knows its length, and that its result overlaps nothing.
template <class Out, class Element>
HWY_INLINE void in_blocks(void* out, int64_t count, const Element& element) {
  constexpr int64_t kBlock = 64;
  int64_t first = 0;
  for (; first + kBlock <= count; first += kBlock) {
    std::array<Out, kBlock> block;  // NOLINT(*-member-init)
    for (int64_t i = 0; i < kBlock; ++i) block[i] = element(first + i);
    std::memcpy(static_cast<Out*>(out) + first, block.data(), sizeof block);
  }
  for (; first < count; ++first) static_cast<Out*>(out)[first] = element(first);
}

template <class In, class Out, auto Function>
HWY_FLATTEN void blocked_loop(const void* const* in, void* out, int64_t count) {
  // Booleans are read as bytes, which GCC can load as vectors.
  using Stored = std::conditional_t<std::is_same_v<In, bool>, uint8_t, In>;
  constexpr bool kIsUnary = std::is_invocable_v<decltype(Function), Computed<In>>;
  const auto* x = static_cast<const Stored*>(in[0]);
  const auto* y = static_cast<const Stored*>(in[kIsUnary ? 0 : 1]);
  in_blocks<Out>(out, count,
                 [=](int64_t i) HWY_ATTR { return apply<Stored, Out, Function>(x, y, i); });
}

template <class Word>
HWY_FLATTEN void blocked_where(const void* const* in, void* out, int64_t count) {
  const auto* flags = static_cast<const uint8_t*>(in[0]);
  const auto* x = static_cast<const Word*>(in[1]);
  const auto* y = static_cast<const Word*>(in[2]);
  in_blocks<Word>(out, count, [=](int64_t i) HWY_ATTR {
    const auto mask = static_cast<Word>(-static_cast<Word>(flags[i]));
    return static_cast<Word>((x[i] & mask) | (y[i] & ~mask));
  });
}

template <class T>
Loop plain_loop(const Op* op, DType result) {
  if (op == &op::copy || op == &op::stop_gradient) return copy_loop<T>;
  if (op == &op::where) return blocked_where<hwy::UnsignedFromSize<sizeof(T)>>;
  if (op == &op::cast) {
    return visit_dtype(result, []<class To>(To) -> Loop { return blocked_loop<T, To, kSame>; });
  }
  if (op == &op::negative) return blocked_loop<T, T, kNegative>;
  if (op == &op::add) return blocked_loop<T, T, kAdd>;
  if (op == &op::subtract) return blocked_loop<T, T, kSubtract>;
  if (op == &op::multiply) return blocked_loop<T, T, kMultiply>;
  if (op == &op::maximum) return blocked_loop<T, T, kMaximum>;
  if (op == &op::min) return blocked_loop<T, T, kMinimum>;
  if (op == &op::less) return blocked_loop<T, bool, kLess>;
  if (op == &op::equal) return blocked_loop<T, bool, kEqual>;
  if constexpr (std::is_same_v<T, int64_t>) {
    if (op == &op::random_bits)
      return loop<T, T, static_cast<uint64_t (*)(uint64_t, uint64_t)>(random_bits)>;
  }
  if constexpr (std::is_integral_v<T>) {
    if (op == &op::divide) return loop<T, T, kQuotient>;
    if (op == &op::bitwise_and) return blocked_loop<T, T, std::bit_and<T>{}>;
    if (op == &op::bitwise_or) return blocked_loop<T, T, std::bit_or<T>{}>;
    if (op == &op::bitwise_xor) return blocked_loop<T, T, std::bit_xor<T>{}>;
    if (op == &op::shift_left) return blocked_loop<T, T, kShiftLeft>;
    if (op == &op::shift_right) return blocked_loop<T, T, kShiftRight>;
  } else {
    if (op == &op::expm1) return loop<T, T, kExpm1>;
    if (op == &op::log1p) return loop<T, T, kLog1p>;
    if (op == &op::asinh) return loop<T, T, kAsinh>;
    if (op == &op::floor) return loop<T, T, kFloor>;
    if (op == &op::round) return loop<T, T, kRound>;
    if (op == &op::pow) return loop<T, T, kPow>;
    if (op == &op::fmod) return loop<T, T, kFmod>;
    if (op == &op::atan2) return loop<T, T, kAtan2>;
    if (op == &op::hypot) return loop<T, T, kHypot>;
    if (op == &op::copysign) return loop<T, T, kCopysign>;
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
  return nullptr;
}

}  // namespace

Loop real_loop(const Op* op, DType operand, DType result) {
  return visit_dtype(operand, [&]<class T>(T) { return plain_loop<T>(op, result); });
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

HWY_EXPORT(real_loop);

Loop find_loop(const Op& op, DType operand, DType result) {
  if (const Loop vectorized = find_vector_loop(op, operand, result)) return vectorized;
  if (const Loop vectorized = find_function_loop(op, operand)) return vectorized;
  const Loop plain = kind_of(std::max(operand, result)) == Kind::complex
                         ? find_complex_loop(op, operand, result)
                         : HWY_DYNAMIC_DISPATCH(real_loop)(&op, operand, result);
  if (plain == nullptr) throw TypeError("{}: not defined for {}", op.name, name_of(operand));
  return plain;
}

}  // namespace proa::cpu_kernels
#endif
