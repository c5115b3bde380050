#pragma once

#include <vector>

#include "graph/tensor.h"

namespace proa {

// Rotary position embedding.
struct Rotary {
  std::vector<double> frequencies;  // Radians a position, for each pair of channels.
  double gain = 1;

  struct Angles {
    Tensor cos, sin;  // float32 [tokens, pairs]
  };

  // Works in float64, which keeps neighbouring positions apart in any context.
  Angles at(const Tensor& positions) const;
};

}  // namespace proa
