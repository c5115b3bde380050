// Answering the evaluation's prompts with a model that is not being trained.
#pragma once

#include <functional>

#include "core/json.h"
#include "recipe/recipe.h"

namespace proa {

// Whether evaluating by this recipe generates replies, to score or only to write them.
bool wants_predictions(const Recipe& recipe);

// Answers and scores every row, and writes the predictions where the recipe says. With `adds_base`,
// the model that this one was tuned from answers too, if that is known.
std::vector<Json> predict_replies(const Recipe& recipe, bool adds_base);

// Visits each row's prediction, and writes no file. The first come soon, so that a caller with a
// deadline can end the process and keep what it has.
void stream_predictions(const Recipe& recipe, const std::function<void(const Json&)>& visit);

// The recipe with float32 on a CPU unless it says otherwise, since a score should not depend on
// which CPU took it.
Recipe with_scoring_precision(Recipe recipe);

}  // namespace proa
