// Minima and the places of extremes. Each could be written with op::max, as it is for a device that
// has no kernel, but in several passes over memory. Their functions are in reduce.cpp.
#pragma once

#include "engine/graph/tensor.h"

namespace proa {

namespace op {
extern const Op min;     // It removes the axis attr::axis.
extern const Op argmax;  // It removes attr::axis, which must be the last.
}  // namespace op

namespace attr {

// op::argmax finds the smallest element.
inline constexpr AttributeKey<bool> smallest{"smallest"};

}  // namespace attr

// Returns the smallest element along some axes, or NaN if there is one.
Tensor smallest_along(const Tensor& x, const Shape& axes);

// Returns the first place of each row's NaN, or else of its largest or smallest element.
Tensor place_in_rows(const Tensor& x, bool of_smallest);

}  // namespace proa
