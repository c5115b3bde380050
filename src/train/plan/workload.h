// A summary of the data's lengths, which is all that the planner needs of it.
#pragma once

#include "models/network.h"
#include "train/generator.h"
#include "train/sampler.h"

namespace proa {

// The most tokens in a micro-batch, unless a row is longer. A larger one is no faster.
inline constexpr int64_t kLargestMicroBatch = 16384;

// The lengths that a run will meet.
struct Workload {
  std::vector<std::vector<int64_t>> steps;  // The input lengths of a few steps' rows.
  int64_t largest_batch = 0;  // The tokens in the longest rows that could share a step.
  int64_t longest_row = 0;
  int64_t typical_row = 0;  // The mean length of the row that a token is in.
  int64_t longest_eval_row = 0;
  int64_t data_bytes = 0;
  double image_share = 0;  // The most that images' tokens make up of a row.

  // The number of labels in each of the first step's rows. It is empty if every token has one.
  std::vector<int64_t> first_labels;

  // For the rows of those steps, the first tokens that each can share with the row before it. It is
  // empty if none can.
  std::vector<std::vector<int32_t>> shared;

  GenerationLoad generation;  // Empty unless the run generates.

  AttentionPattern pattern() const { return {typical_row, longest_row}; }
  AttentionPattern eval_pattern() const { return {0, longest_eval_row}; }

  // Takes in the evaluation data's lengths and size.
  void add_evaluation(const Recipe& recipe, const Dataset& data, const ModelSpec& spec);

  // Takes in prompts that are answered `count` at a time.
  void add_prompts(const Dataset& prompts, int64_t count);
};

// Measures the data, and samples its first steps. A reply that the recipe samples counts as long as
// it may be.
Workload workload_of(const Recipe& recipe, Sampler& sampler, const ModelSpec& spec);

// Assumes full batches of rows of max_seq_len tokens.
Workload workload_of(const Recipe& recipe, const ModelSpec& spec);

}  // namespace proa
