// Training and evaluation, from a recipe to its result. This is where a command enters.
#pragma once

#include <functional>

#include "train/objective.h"

namespace proa {

// Callbacks by which a caller follows a run, and stops it.
struct TrainingHooks {
  // Asked after each step. When it holds, the run saves a checkpoint and throws Error.
  std::function<bool()> should_stop = [] { return false; };
  std::function<void()> on_first_step = [] {};
  std::function<void(const Json&)> on_metrics = [](const Json&) {};
};

// The recipe with the defaults that depend on its model: one that is not a language model is tuned
// in full, unless `given_keys` ask for LoRA. It reads only the model's config.
Recipe with_model_defaults(Recipe recipe, std::span<const std::string> given_keys);

// Throws InputError for a recipe that cannot start, having read only the model's config.
void check_before_launch(const Recipe& recipe);

// Runs a recipe to its end, from the newest checkpoint in its output folder if there is one. With
// several ranks, each calls it.
void train(const Recipe& given, const TrainingHooks& hooks, Group* world = nullptr);

// What `proa eval` reports.
struct Evaluation : Score {
  std::optional<double> perplexity;
  std::string_view unit;  // What trained_tokens counts: "tokens" or "labels".
};

// Scores the recipe's model, with its adapter if it names one, on the evaluation data. With
// `metrics` it also generates; the loss is then not a number if the rows give none.
Evaluation evaluate(const Recipe& recipe);

// Scores each row by itself. `visit` gets an object that starts with the row's place in its file.
// With `metrics` that is the row's prediction, and otherwise its loss.
void evaluate_rows(const Recipe& recipe, const std::function<void(const Json&)>& visit);

}  // namespace proa
