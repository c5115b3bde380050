#pragma once

#include <string>
#include <vector>

#include "device/device.h"

namespace proa {

// What the backward pass computes again instead of keeping from the forward pass.
struct Recompute {
  bool cheap = false;  // Whatever follows, without a matrix product, from what is kept anyway.
  int blocks = 0;      // Everything inside this many blocks, counted from the first.

  bool operator==(const Recompute&) const = default;
};

struct CompileOptions {
  Device* device = &cpu();
  Recompute recompute;
  std::vector<std::string> disabled_passes;
  bool allow_bf16 = false;  // Products may round their operands to bfloat16, where that is faster.
  bool decompose = false;   // Replaces every fused op by its decomposition.
};

}  // namespace proa
