#pragma once

#include <vector>

#include "data/dataset.h"
#include "recipe/recipe.h"

namespace proa {

// Which rows each step takes, and at what learning rate. Both follow from the step's number alone,
// counted from 1, so resuming needs no other state.
class Timetable {
 public:
  Timetable(const Recipe& recipe, int64_t rows);

  int64_t steps() const { return steps_; }
  int64_t batch_size() const { return batch_size_; }
  int64_t steps_per_epoch() const { return steps_per_epoch_; }

  // An epoch's last step may be short. They hold until the next call.
  std::span<const int64_t> rows_of(int64_t step);

  double learning_rate(int64_t step) const;

  // Whether something that happens every `period` steps, or every epoch, is due after this step.
  bool is_due(Interval interval, int64_t period, int64_t step) const;

 private:
  const Recipe& recipe_;
  int64_t batch_size_;
  int64_t steps_per_epoch_;
  int64_t steps_;
  int64_t warmup_;
  int64_t epoch_ = -1;  // Of the order.
  std::vector<int64_t> order_;
};

// The timetable of a language model's data.
class Schedule : public Timetable {
 public:
  Schedule(const Recipe& recipe, const Dataset& data)
      : Timetable(recipe, data.size()), data_(data) {}

  const Dataset& data() const { return data_; }

  // No step has more.
  int64_t most_examples() const { return data_.most_examples(batch_size()); }

  std::vector<Example> examples_of(int64_t step) { return data_.examples_of(rows_of(step)); }

 private:
  const Dataset& data_;
};

}  // namespace proa
