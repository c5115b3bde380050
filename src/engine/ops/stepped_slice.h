// A slice with a step, such as x[::-1]. It has no Op::layout, since only the CPU reads backwards.
#pragma once

#include "engine/ops/movement.h"

namespace proa {

namespace op {
extern const Op stepped_slice;
}

namespace attr {

// op::stepped_slice takes attr::count places along attr::axis, from attr::begin, this far apart.
inline constexpr AttributeKey<int64_t> step{"step"};

}  // namespace attr

// Returns `count` slices along an axis, which counts from the front.
Tensor stepped_slice(const Tensor& x, int64_t axis, int64_t begin, int64_t count, int64_t step);

}  // namespace proa
