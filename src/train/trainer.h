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

// The recipe with the layout that it will run in. Throws InputError for one that the model does not
// allow, having read only its config.
Recipe laid_out(const Recipe& recipe);

// Runs such a recipe to its end, from the newest checkpoint in its output folder if there is one.
// With several ranks, each calls it.
void train(const Recipe& given, const TrainingHooks& hooks, Group* world = nullptr);

// Scores the recipe's model, with its adapter if it names one, on the evaluation data.
Score evaluate(const Recipe& recipe);

// The same for each row alone, with its place.
void evaluate_rows(const Recipe& recipe,
                   const std::function<void(const std::string&, const Score&)>& visit);

}  // namespace proa
