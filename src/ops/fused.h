#pragma once

#include "graph/op.h"

namespace proa::op {

// Runs the sub-graph "body" in one pass over memory. Only the compiler makes it. The body holds
// elementwise ops of one shape, movement ops that read its inputs, and sums along the last axis
// whose results are only returned.
inline constexpr Op fused{.name = "fused"};

}  // namespace proa::op
