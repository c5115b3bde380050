// What a program that runs the trainer in its own process can add to a recipe.
#pragma once

#include "score/scorer.h"
#include "train/objective.h"

namespace proa {

struct Extensions {
  // A name in reward_funcs that one of these has means that one.
  std::vector<Scorer> rewards;

  // If set, it replaces the objective's loss. It gives the sum over a micro-batch, which the
  // trainer divides by the step's labels.
  std::function<Tensor(const ForwardPass&)> loss;
};

// Makes the recipe's objective, or one with the extensions' loss. Throws InputError if the stage's
// loss is no mean over labels.
std::unique_ptr<Objective> make_objective(const Recipe& recipe, const Model& model,
                                          int64_t most_rows, const Extensions& extensions);

}  // namespace proa
