#include "device/cpu/decode.h"

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/decode.cpp"
#include <hwy/foreach_target.h>

#include "device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {
namespace {

template <class D>
using Codes = hn::Vec<hn::RebindToSigned<D>>;

template <class D>
HWY_INLINE Codes<D> load_bytes(D /*d*/, const uint8_t* from) {
  return hn::PromoteTo(hn::RebindToSigned<D>(), hn::LoadU(hn::Rebind<uint8_t, D>(), from));
}

// A code's fields move into a float's. Subnormal codes are converted as whole numbers instead,
// because arithmetic on subnormal floats is slow on many CPUs.
template <int ExponentBits, int FractionBits, class D>
HWY_INLINE hn::Vec<D> widen(D d, Codes<D> codes) {
  constexpr int kBits = ExponentBits + FractionBits;
  constexpr int kBias = (1 << (ExponentBits - 1)) - 1;
  const hn::RebindToSigned<D> di;
  const auto size = codes & hn::Set(di, (1 << kBits) - 1);
  const auto whole = hn::ConvertTo(d, size);
  const auto normal =
      hn::BitCast(d, hn::ShiftLeft<23 - FractionBits>(size) + hn::Set(di, (127 - kBias) << 23));
  const auto subnormal = whole * hn::Set(d, 2.0F / (1 << (kBias + FractionBits)));
  auto value = hn::IfThenElse(whole < hn::Set(d, 1 << FractionBits), subnormal, normal);
  if constexpr (kBits == 7) {
    value = hn::IfThenElse(whole == hn::Set(d, 127),
                           hn::Set(d, std::numeric_limits<float>::quiet_NaN()), value);
  }
  return hn::CopySignToAbs(value, hn::BitCast(d, hn::ShiftLeft<31 - kBits>(codes)));
}

HWY_INLINE void decode_fp8(const uint8_t* codes, int64_t count, float scale, float* out) {
  for_lanes(count, [=](auto d, int64_t i) HWY_ATTR {
    hn::StoreU(widen<4, 3>(d, load_bytes(d, codes + i)) * hn::Set(d, scale), d, out + i);
  });
}

HWY_INLINE void decode_fp4(const uint8_t* codes, int64_t count, float scale, float* out) {
  for_lanes(count / 2, [=](auto d, int64_t i) HWY_ATTR {
    const auto bytes = load_bytes(d, codes + i);
    hn::StoreInterleaved2(widen<2, 1>(d, bytes) * hn::Set(d, scale),
                          widen<2, 1>(d, hn::ShiftRight<4>(bytes)) * hn::Set(d, scale), d,
                          out + 2 * i);
  });
}

}  // namespace

void decode_part(const CodedPart& part, float* out) {
  const int64_t end = part.first_column + part.columns;
  const int64_t first_run = part.first_column / part.block;
  for (int64_t row = 0; row < part.rows; ++row) {
    const uint8_t* codes = part.codes + row * part.row_bytes;
    for (int64_t column = part.first_column, run = first_run; column < end; ++run) {
      const int64_t at = row * part.row_scales + run;
      const float scale = part.has_exponents
                              ? exponent_value(static_cast<const uint8_t*>(part.scales)[at])
                              : static_cast<const float*>(part.scales)[at];
      const int64_t count = std::min(end, (run + 1) * part.block) - column;
      if (part.coding == Coding::fp4) {
        decode_fp4(codes + column / 2, count, scale, out);
      } else {
        decode_fp8(codes + column, count, scale, out);
      }
      column += count;
      out += count;
    }
  }
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace proa::cpu_kernels {

HWY_EXPORT(decode_part);

void decode(const CodedPart& part, float* out) {
  HWY_DYNAMIC_DISPATCH(decode_part)(part, out);
}

}  // namespace proa::cpu_kernels
#endif
