#pragma once

#include "graph/tensor.h"

// Reverse-mode differentiation. Derivatives are more nodes, so they can be differentiated again.
namespace proa {

// The cotangent of each of `inputs`, given those of `outputs`. It is zero for an input that no
// output depends on.
Tensors vjp(const Tensors& outputs, const Tensors& cotangents, const Tensors& inputs);

// The gradient of a 0-dim tensor with respect to each of `inputs`.
Tensors grad(const Tensor& output, const Tensors& inputs);

}  // namespace proa
