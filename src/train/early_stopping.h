// Early stopping, and the choice of a run's best checkpoint.
#pragma once

#include "core/json.h"
#include "recipe/recipe.h"
#include "train/checkpoint/checkpoint_state.h"

namespace proa {

// Tracks the best evaluation so far, and how many have not improved on it since.
class EarlyStopping {
 public:
  // Throws InputError if the recipe compares evaluations by a scorer that it does not run.
  EarlyStopping(const Recipe& recipe, uint64_t eval_checksum);

  // Records a line of metrics.jsonl, if it is an evaluation. Throws InputError if the evaluation
  // lacks the recipe's metric.
  void add(const Json& line);

  // Returns the state as JSON, for a checkpoint.
  std::string state() const;

  // Restores a checkpoint's state. If the recipe now compares evaluations by other rules, it
  // replays the logged metrics instead. Throws InputError if those evaluations were of other data.
  void restore(const Checkpoint& checkpoint, const History& history);

  int64_t best_step() const { return best_step_; }  // 0 before any evaluation.
  double best() const { return best_; }

  // Whether early_stopping_patience evaluations in a row have brought no gain.
  bool has_lost_patience() const;

 private:
  Json rules() const;  // Null if the recipe compares no evaluations.

  const Recipe& recipe_;
  std::string data_;  // The evaluation data's checksum, if there is any data.
  int64_t best_step_ = 0;
  double best_ = 0;
  int64_t without_gain_ = 0;
};

}  // namespace proa
