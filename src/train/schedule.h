#pragma once

#include <span>
#include <vector>

#include "data/dataset.h"
#include "recipe/recipe.h"

namespace proa {

// Which rows each step takes, and at what learning rate. Both follow from the step's number alone,
// counted from 1, so resuming needs no other state.
class Schedule {
 public:
  Schedule(const Recipe& recipe, std::span<const Row> rows);

  int64_t steps() const { return steps_; }
  int64_t batch_size() const { return batch_size_; }

  int64_t steps_per_epoch() const { return steps_per_epoch_; }
  std::span<const Row> epoch() const { return rows_; }

  // Indices of examples, valid until the next call. An epoch's last step may be short.
  std::span<const int64_t> rows_of(int64_t step);

  double learning_rate(int64_t step) const;

  // Whether something that happens every `period` steps, or every epoch, is due after this step.
  bool is_due(Interval interval, int64_t period, int64_t step) const;

 private:
  const Recipe& recipe_;
  std::span<const Row> rows_;
  int64_t batch_size_;
  int64_t steps_per_epoch_;
  int64_t steps_;
  int64_t warmup_;
  int64_t epoch_ = -1;  // Of the order.
  std::vector<int64_t> order_;
  std::vector<int64_t> examples_;  // Of the step last asked for.
};

}  // namespace proa
