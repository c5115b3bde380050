// Ranking parallel layouts by their estimated speed and memory.
#pragma once

#include "train/plan/dry_run.h"

namespace proa {

// What `parallel=auto` decides. It is plain data, so that the first rank can send it to the others.
struct LayoutChoice {
  ParallelLayout layout;
  Strategy strategy;
};

// The estimated cost of a step in one layout. Each number is that of the rank with the highest.
struct LayoutEstimate {
  Recipe layout;
  Strategy strategy;
  int64_t memory = 0;
  bool fits = false;
  double sent = 0;               // Bytes.
  double bubble = 0;             // The share of the step that a pipeline idles.
  double tokens_per_second = 0;  // Of all ranks, at the device's rough rates: only for comparing.

  LayoutChoice choice() const { return {layout_of(layout), strategy}; }

  // The overrides that select the layout and the strategy.
  std::string keys() const;
};

// Returns the best estimate for each valid set of tensor, pipeline, context and expert sizes. Those
// that fit come first, by speed, and then the rest, by memory. `workload` is that of the job's own
// layout.
std::vector<LayoutEstimate> rank_layouts(const Job& job, Device& device, const Workload& workload);

// The recipe with this layout, and with the strategy unless that is left empty.
Recipe with_choice(Recipe recipe, const LayoutChoice& choice);

}  // namespace proa
