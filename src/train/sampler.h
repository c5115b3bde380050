// Which rows each step takes.
#pragma once

#include "core/shape.h"
#include "data/dataset.h"
#include "train/objective.h"

namespace proa {

// Draws each step's batch. Steps count from 1. Their rows follow from the seed and the step's
// number, so resuming needs no other state.
class Sampler {
 public:
  Sampler(const Recipe& recipe, const Dataset& data, ObjectiveKind::Reuse reuse = {});

  const Dataset& data() const { return data_; }
  int64_t batch_size() const { return batch_size_; }
  int64_t steps_per_epoch() const { return ceil_div(data_.size(), batch_size_) * reuse_.steps; }
  int64_t examples_per_row() const { return reuse_.examples; }

  // The most examples that a step can have. A packed row holds several.
  int64_t most_examples() const { return data_.most_examples(batch_size_) * reuse_.examples; }

  // Returns a step's examples. An epoch's last step may have fewer rows.
  std::vector<Example> examples_of(int64_t step);

 private:
  const Dataset& data_;
  ObjectiveKind::Reuse reuse_;
  int64_t batch_size_;
  std::optional<uint64_t> shuffle_key_;
  int64_t epoch_ = -1;  // The epoch that order_ is for.
  std::vector<int64_t> order_;
};

}  // namespace proa
