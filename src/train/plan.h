#pragma once

#include "models/model.h"
#include "train/engine.h"
#include "train/placement.h"
#include "train/schedule.h"

namespace proa {

// The lengths that a run will meet.
struct Workload {
  std::vector<std::vector<int64_t>> steps;  // The input lengths of a few steps' rows.
  int64_t largest_batch = 0;  // The tokens in the longest rows that could share a step.
  int64_t longest_row = 0;
  int64_t typical_row = 0;  // The mean length of the row that a token is in.
  int64_t longest_eval_row = 0;
  int64_t data_bytes = 0;

  AttentionPattern rows() const { return {typical_row, longest_row}; }
  AttentionPattern eval_rows() const { return {0, longest_eval_row}; }

  void add_evaluation(std::span<const Example> examples);
};

Workload workload_of(std::span<const Example> examples, Schedule& schedule);

// Full batches of rows of max_seq_len tokens.
Workload workload_of(const Recipe& recipe, const DecoderSpec& spec);

// The peak of the device's memory, in bytes, by kind.
struct MemoryUse {
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;
  int64_t activations = 0;
  int64_t other = 0;  // On the CPU: the data, the programs and the process itself.

  int64_t total() const { return weights + gradients + optimizer + activations + other; }
};

struct Plan {
  Strategy strategy;
  MemoryUse memory;
  int64_t budget = 0;
  double flops_per_token = 0;

  bool fits() const { return memory.total() <= budget; }
};

// Chooses how to cut batches and what to recompute: of the plans that fit max_memory, the leanest
// within 3% of the fastest. If none fits, gives the leanest. A non-zero `part_tokens` fixes the
// cut. No parameter's value is touched.
Plan choose_plan(const Recipe& recipe, const CompileOptions& options, const Model& model,
                 const Optimizer& optimizer, const Workload& workload, int64_t part_tokens);

// The tokens to score at a time, when nothing is trained. Throws InputError if a row cannot fit.
int64_t choose_scoring_part(const Recipe& recipe, const CompileOptions& options, const Model& model,
                            const Workload& workload);

// "parts of 512 tokens, recomputing norms and activations"
std::string to_string(const Strategy& strategy);

// What a plan that does not fit needs, and what would help.
std::string explain_misfit(const Plan& plan, const Recipe& recipe, const Workload& workload);

}  // namespace proa
