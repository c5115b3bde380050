#pragma once

#include <functional>

#include "models/model.h"
#include "recipe/recipe.h"

namespace proa {

// Those that freeze_config and its kin name.
std::set<ModelPart> frozen_parts(const Recipe& recipe);

// Those that the key frozen_modules names.
std::set<const Parameter*> frozen_modules(const Recipe& recipe, const Parameters& all);

// Whether frozen_modules or fine_tuning=freeze leaves a parameter as it is. A name in the recipe
// that matches nothing is an error.
std::function<bool(const Parameter&)> frozen_by(const Recipe& recipe, const Model& model);

}  // namespace proa
