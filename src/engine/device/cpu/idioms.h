// Some cheap functions, such as ReLU, are written as several ops for the sake of their derivatives.
// In a fused region, each of those would take as long as one loop for the whole function does.
#pragma once

#include "engine/device/cpu/loops.h"
#include "engine/graph/graph.h"

namespace proa::cpu_kernels {

// An instruction of a region, or one loop that makes the same result from earlier values.
struct Shortcut {
  const Instruction* instruction;
  std::vector<ValueId> inputs;
  Loop loop = nullptr;  // It is null if the instruction runs as it is.
};

// Returns the steps that the region's outputs still need, in order.
std::vector<Shortcut> with_idioms(const Graph& body);

}  // namespace proa::cpu_kernels
