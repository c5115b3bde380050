// Completes and checks the settings that depend on the recipe's stage.
#pragma once

#include "recipe/resolve.h"

namespace proa {

// Gives the objective's keys their stage's defaults. Throws InputError for those that contradict
// it.
void resolve_objective(Recipe& recipe, const KeyPlaces& given);

}  // namespace proa
