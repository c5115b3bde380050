// Running a batch of any size through a network, one micro-batch at a time.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "engine/compiler/program.h"
#include "engine/compiler/program_cache.h"
#include "nn/optimizer.h"
#include "train/auxiliary_losses.h"
#include "train/micro_batches.h"
#include "train/objective.h"

namespace proa {

// The choices that trade a step's speed for memory. None of them changes the loss.
struct Strategy {
  int64_t micro_batch_tokens = 0;
  Recompute recompute;
  int64_t expert_chunks = 1;  // Expert layers take the tokens in this many chunks.

  bool operator==(const Strategy&) const = default;
};

// What a BatchRunner needs in order to compute gradients too.
struct BackwardPass {
  const Optimizer& optimizer;
  AuxiliaryLosses& auxiliary;
  int64_t expert_chunks = 1;
  bool augments = false;                 // Whether images are augmented.
  std::function<void()> after_backward;  // Queues more work, before the host waits for the score.
  std::optional<size_t> only_block;      // For estimates: only this block and the last are traced.
};

// Returns the tokens that an example adds to a micro-batch, with those of its image or sound.
int64_t batch_length(const Example& example, const ModelSpec& spec);

// The most tokens that a prompt and its replies may take together. A sliding window counts places
// in the batch, so it would hide from a later reply what the reply should see.
int64_t longest_shared_run(const ModelSpec& spec);

// Runs batches, with a compiled program for each shape of micro-batch. With a backward pass, it
// adds the gradient of the batch's loss to the optimizer's sums.
class BatchRunner {
 public:
  // Says whether to stop. It is called between micro-batches, with the fraction that is done.
  using StopCheck = std::function<bool(double done)>;

  // No row's input may be longer than the reach of `rows`, unless that is 0.
  BatchRunner(const Network& network, Objective& objective, std::optional<BackwardPass> backward,
              CompileOptions options, int64_t micro_batch_tokens, const AttentionPattern& pattern,
              ProcessGroup& group = ProcessGroup::alone());

  // Runs a batch and returns its score. Every rank is given the whole batch. Row i's dropout is
  // keyed by `noise_key` and i. Returns nothing if `should_stop` holds; with several ranks, that is
  // asked only before the first micro-batch.
  std::optional<Score> run(Rows rows, uint64_t noise_key, const StopCheck& should_stop = {});

  // Runs a batch through a companion model, such as DPO's reference. The objective keeps the
  // results.
  void run_companion(Rows rows);

  // Runs a batch that is about to be learnt, for an objective that scores it first.
  void run_first(Rows rows);

  // Returns what one of a step's `micro_batches` costs this rank. The stash counts the media, and
  // the activations of all micro-batches that are in flight in a pipeline.
  Cost cost(int64_t tokens, int64_t micro_batches = 1, bool is_last = true, double image_share = 0,
            int64_t labels = INT64_MAX);

  Objective& objective() const { return objective_; }

 private:
  // The input buffers for one shape of micro-batch, with the programs that read them.
  struct Shaped {
    Shaped(const BatchShape& shape, int64_t labels, BatchRunner& runner);

    Batch batch;
    int64_t most_labelled;  // A bound on the tokens that have a label, or 0 for none.

    // The programs, by pipeline stage and by whether the micro-batch is a step's last.
    std::map<std::pair<int, bool>, Compiled> programs;
  };

  Shaped& shaped_for(BatchShape shape, int64_t image_cells, int64_t labels);
  Shaped& shaped_for(const Round& round, Rows rows, std::span<const int32_t> shared);
  Compiled& program_for(Shaped& shaped, int stage, bool is_last);
  Updates trace(const Shaped& shaped, int stage, bool is_last) const;
  std::optional<Score> run_for(Purpose purpose, Rows rows, uint64_t noise_key,
                               const StopCheck& should_stop);
  bool run_micro_batches(Rows rows, uint64_t noise_key, const StopCheck& should_stop);
  void take_turn(Compiled& compiled, const Turn& turn);
  bool grows_expert_capacity();

  const Network& network_;
  Objective& objective_;
  std::optional<BackwardPass> backward_;
  CompileOptions options_;
  int64_t micro_batch_tokens_;
  AttentionPattern pattern_;
  ProcessGroup& group_;
  Pipeline pipeline_;
  int64_t expert_capacity_ = 0;  // The capacity that the programs were compiled for.
  MediaBuffers media_buffers_;
  ProgramCache<Shaped> programs_;
  std::map<std::pair<int, int64_t>, Workspace> stashes_;  // By stage and micro-batch.
  std::multimap<int, Workspace> spare_stashes_;
};

}  // namespace proa
