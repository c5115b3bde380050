// GRPO's batch: a group of sampled completions for each prompt, with their advantages.
#pragma once

#include "train/rewards.h"

namespace proa {

// One completion that has a gradient.
struct Sampled {
  int64_t prompt = 0;  // Its place among the rows that were drawn.
  std::vector<int32_t> ids;
  double advantage = 0;
};

struct Rollout {
  std::vector<Sampled> completions;  // Group by group.
  int64_t count = 0;                 // The completions that were sampled,
  int64_t tokens = 0;                // and their tokens that count in the loss.
  // The rewards, the lengths, and samples for the log. Its tokens are those of the rows left out.
  Score report;
};

// Samples `count` completions for each prompt, scores them, and compares each with its group. A
// completion that could not change the weights is left out.
Rollout roll_out(const Recipe& recipe, Generator& generator, const Rewards& rewards,
                 std::span<const Example> prompts, int64_t count, uint64_t key);

// These give a rollout the form that a checkpoint holds, and read that.
Json to_record(const Rollout& rollout);
Rollout rollout_in(const Json& record);

}  // namespace proa
