#pragma once

#include "models/model.h"
#include "recipe/recipe.h"

namespace proa {

// Finds the recipe's model, and settles its quantization and its new tokens with any adapter.
ModelSource model_source(const Recipe& recipe, ModelParts parts);

}  // namespace proa
