// `proa prune`: drops a model's least important layers, heads, MLP channels or experts.
#pragma once

#include "train/objective.h"

namespace proa {

// How large, how fast and how good a model is.
struct ModelFigures {
  int64_t parameters = 0;
  int64_t bytes = 0;  // Of its weights, as they are exported.
  double tokens_per_second = 0;
  Score score;
};

// What a pruning did.
struct PruningReport {
  ModelFigures before, after;
  bool has_eval_data = false;        // Otherwise the calibration rows were scored.
  std::shared_ptr<const Json> kept;  // The layers, and for each the indices of its pruned units.
};

// Writes the recipe's model, pruned and with any adapter merged, to its export_path.
PruningReport prune(Recipe recipe);

}  // namespace proa
