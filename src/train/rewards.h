// The recipe's reward_funcs, which score a batch of replies together.
#pragma once

#include "train/generator.h"
#include "train/objective.h"

namespace proa {

class Rewards {
 public:
  // Throws InputError for a name that is no reward, or for a row of the data that one cannot judge.
  Rewards(const Recipe& recipe, const RunContext& context);

  // What a batch of replies earned.
  struct Earned {
    // Each reply's weighted sum, or nothing if no reward applies to it.
    std::vector<std::optional<double>> totals;
    Metrics means;  // Of each reward by itself.
  };

  // The ranks share out the replies, in runs of `together`. Throws StepError on all of them if a
  // reward fails on any.
  Earned of(std::span<const Reply> replies, int64_t together) const;

 private:
  using Columns = std::vector<std::vector<std::optional<double>>>;  // By reward, then by reply.

  Columns on_all_ranks(std::span<const Reply> replies, int64_t together) const;

  const ProcessGroup& group_;
  std::vector<Scorer> scorers_;
  std::vector<double> weights_;
};

// The mean and the sample standard deviation of the values that are there.
struct Spread {
  double mean = 0;
  double deviation = 0;
};
Spread spread_of(std::span<const std::optional<double>> values);

}  // namespace proa
