#pragma once

#include <map>

#include "compiler/program.h"
#include "nn/optimizer.h"
#include "train/batch.h"
#include "train/side_losses.h"

namespace proa {

// How a batch is run. No choice changes the objective.
struct Strategy {
  int64_t part_tokens = 0;
  Recompute recompute;
  int64_t expert_chunks = 1;  // As in Tokens.
};

// What an engine needs in order to train.
struct Learning {
  const Optimizer& optimizer;
  SideLosses& side_losses;
  int64_t expert_chunks = 1;
};

// Takes batches of any size through a decoder, a part at a time, with a program for each padded
// length. When it learns, the gradient of the batch's objective is added to the optimizer's sums.
class Engine {
 public:
  // No row's input may be longer than the reach of `rows`, unless that is 0.
  Engine(const Decoder& decoder, Objective& objective, std::optional<Learning> learning,
         CompileOptions options, int64_t part_tokens, const AttentionPattern& rows);

  // Row i's dropout is keyed by `noise_key` and i. Gives nothing if `should_stop` holds between
  // two parts.
  std::optional<Score> run(Rows rows, uint64_t noise_key,
                           const std::function<bool(double done)>& should_stop = {});

  const Cost& cost(int64_t tokens) { return sized_for(tokens).run->cost(); }
  Objective& objective() const { return objective_; }

 private:
  struct Sized {
    Batch batch;
    std::optional<Compiled> run;
  };

  Sized& sized_for(int64_t tokens);
  Updates trace(const Batch& batch) const;

  const Decoder& decoder_;
  Objective& objective_;
  std::optional<Learning> learning_;
  CompileOptions options_;
  int64_t part_tokens_;
  AttentionPattern rows_;
  std::map<int64_t, Sized> programs_;
};

}  // namespace proa
