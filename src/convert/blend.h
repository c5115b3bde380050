// The methods of merging models, applied to one tensor.
#pragma once

#include "engine/graph/tensor.h"
#include "recipe/recipe.h"

namespace proa {

// Merges one tensor of several models by the recipe's method, into the given type. Unless `base` is
// empty, what is merged is each model's difference from it. `key` decides which elements DARE and
// DELLA drop.
Tensor blend(const Tensors& models, const Tensor& base, DType dtype, const Recipe& recipe,
             uint64_t key);

}  // namespace proa
