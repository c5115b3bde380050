// The soft cap of ops/soft_cap.h, in a kernel.
#pragma once

#include "engine/device/gpu/routine.h"

namespace proa::gpu {

// A helper text. CAP_SLOPE is the cap's slope where it gave a value.
inline constexpr std::string_view kSoftCap = R"(
#if CAPS
#define CAPPED(x) (cap * tanh((x) / cap))
#define CAP_SLOPE(capped) (1 - (capped) * (capped) / (cap * cap))
#else
#define CAPPED(x) (x)
#define CAP_SLOPE(capped) 1
#endif
)";

// Adds what that text reads to a launch's bindings.
inline std::vector<Binding> with_cap(std::vector<Binding> bindings, float cap) {
  if (cap != 0) bindings.insert(bindings.end(), {{"cap", cap}, {"CAPS", Fixed{1}}});
  return bindings;
}

}  // namespace proa::gpu
