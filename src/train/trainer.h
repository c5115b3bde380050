#pragma once

#include <functional>

#include "core/json.h"
#include "recipe/recipe.h"
#include "train/engine.h"

namespace proa {

struct TrainingHooks {
  // Asked after each step. When it holds, the run saves a checkpoint and throws Error.
  std::function<bool()> should_stop = [] { return false; };
  std::function<void()> on_first_step = [] {};
  std::function<void(const Json&)> on_metrics = [](const Json&) {};
};

// Runs a recipe to its end, from the newest checkpoint in its output folder if there is one.
void train(const Recipe& recipe, const TrainingHooks& hooks);

// Scores the recipe's model, with its adapter if it names one, on the evaluation data.
Score evaluate(const Recipe& recipe);

}  // namespace proa
