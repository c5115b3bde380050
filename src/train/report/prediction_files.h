// Writes an evaluation's predictions: to predictions_path, or else into output_dir.
#pragma once

#include <span>

#include "core/json.h"
#include "core/staging.h"
#include "recipe/recipe.h"

namespace proa {

// Replaces no file but one that Proa wrote in output_dir, and that is unchanged.
class PredictionFiles {
 public:
  // Throws InputError if the recipe asks for files that could not be written.
  explicit PredictionFiles(const Recipe& recipe);

  // Takes the lines of score/predictions.h. do_predict also writes each metric's mean.
  void write(std::span<const Json> lines);

 private:
  const Recipe& recipe_;
  std::optional<NewOutput> named_;
};

}  // namespace proa
