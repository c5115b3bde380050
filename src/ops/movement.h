#pragma once

#include "graph/tensor.h"

// Ops that rearrange elements. Negative axes count from the end.
namespace proa {

namespace op {
extern const Op reshape, broadcast, permute, slice, concat, split;
}

// One extent may be -1: whatever keeps the number of elements.
Tensor reshape(const Tensor& x, Shape shape);

// Adds an axis of extent 1, which ends up at `axis`.
Tensor expand_dims(const Tensor& x, int64_t axis);

Tensor broadcast_to(const Tensor& x, const Shape& shape);

// The shape that both broadcast to. Errors name `op`.
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);

// Axis i of the result is axis axes[i] of x.
Tensor permute(const Tensor& x, Shape axes);

// Swaps the last two axes.
Tensor transpose(const Tensor& x);

Tensor slice(const Tensor& x, int64_t axis, int64_t begin, int64_t end);
Tensor concat(const Tensors& parts, int64_t axis);

// Cuts an axis into parts of these extents. Unlike as many slices, they share one derivative.
Tensors split(const Tensor& x, int64_t axis, const Shape& extents);

}  // namespace proa
