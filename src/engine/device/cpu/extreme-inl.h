// The largest or smallest of a run of numbers. Highway includes this file once for each
// instruction set.
#if defined(PROA_EXTREME_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PROA_EXTREME_INL_H
#undef PROA_EXTREME_INL_H
#else
#define PROA_EXTREME_INL_H
#endif

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/device/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace proa::cpu_kernels::HWY_NAMESPACE {

// Returns NaN if there is one among the values, of which there must be at least one.
template <bool IsMax, class T>
HWY_INLINE T extreme(const T* values, int64_t count) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kStep = hn::MaxLanes(d);
  if (count < kStep) {
    T best = values[0];
    bool has_nan = false;
    for (int64_t i = 0; i < count; ++i) {
      best = IsMax ? std::max(best, values[i]) : std::min(best, values[i]);
      has_nan |= std::isnan(values[i]);
    }
    return has_nan ? std::numeric_limits<T>::quiet_NaN() : best;
  }
  const auto better = [](auto a, auto b) HWY_ATTR { return IsMax ? hn::Max(a, b) : hn::Min(a, b); };
  auto nans = hn::FirstN(d, 0);
  auto best = hn::LoadU(d, values);
  const auto take = [&](int64_t one, int64_t other) HWY_ATTR {
    const auto a = hn::LoadU(d, values + one);
    const auto b = hn::LoadU(d, values + other);
    if constexpr (hwy::IsFloat<T>()) nans = hn::Or(nans, hn::Or(hn::IsNaN(a), hn::IsNaN(b)));
    best = better(best, better(a, b));
  };
  int64_t i = 0;
  for (; i + 2 * kStep < count; i += 2 * kStep) take(i, i + kStep);
  take(std::min(i, count - kStep), count - kStep);
  if (!hn::AllFalse(d, nans)) return std::numeric_limits<T>::quiet_NaN();
  return hn::GetLane(IsMax ? hn::MaxOfLanes(d, best) : hn::MinOfLanes(d, best));
}

}  // namespace proa::cpu_kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
