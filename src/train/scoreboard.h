#pragma once

#include "core/json.h"
#include "recipe/recipe.h"

namespace proa {

// Compares a run's evaluations. It follows from the metrics alone, so a resumed run has it whole.
class Scoreboard {
 public:
  explicit Scoreboard(const Recipe& recipe) : recipe_(recipe) {}

  // Takes any line of metrics.jsonl. Throws InputError if an evaluation lacks the recipe's metric.
  void add(const Json& line);

  int64_t best_step() const { return best_step_; }  // 0 before any evaluation.
  double best() const { return best_; }
  bool has_lost_patience() const;

 private:
  const Recipe& recipe_;
  int64_t best_step_ = 0;
  double best_ = 0;
  int64_t without_gain_ = 0;
};

}  // namespace proa
