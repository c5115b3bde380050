// Continuous batching, with chunked prefill, preemption and speculative decoding.
#pragma once

#include <list>

#include "generate/page_pool.h"
#include "generate/request.h"
#include "generate/runner.h"

namespace proa {

// The limits of a scheduler's batch.
struct SchedulerOptions {
  int64_t sequences = 16;  // The most that run at a time.
  int64_t chunk = 256;     // A prompt is prefilled in chunks of this many tokens.
  // The most draft tokens for a sequence in one step. They come from the runner's draft model or
  // MTP head, or else from n-grams.
  int64_t draft_tokens = 0;
  // For work that nobody reads as it comes: decoding waits until no more prompts can start, so that
  // its batches are full.
  bool fills_batch_first = false;
};

// A scheduler's counters. The first three are current, and the rest are totals.
struct Statistics {
  int64_t running = 0, waiting = 0, tokens_held = 0;
  int64_t prompt_tokens = 0, reused_tokens = 0, generated_tokens = 0;
  int64_t drafted_tokens = 0, accepted_tokens = 0, preemptions = 0;
};

// Decides what each pass runs. In a step, every sequence that is decoding gets one token or more,
// and the oldest prompt is prefilled by a chunk. When the cache is full, the youngest sequence is
// preempted.
class Scheduler {
 public:
  Scheduler(RunnerOptions runner, const SchedulerOptions& options);

  // Throws InputError for a request that cannot run. Any thread may call these two.
  void check(const Request& request) const;
  int64_t context() const { return context_; }  // The longest prompt.

  // Queues a request that check() has accepted.
  void add(Request request, std::shared_ptr<RequestHandle> handle);

  // Runs one step, and delivers the tokens to their handles.
  void step();
  void cancel_all();

  // Drops the prefixes that are kept for reuse. Call it when idle, after the weights have changed.
  void forget_prefixes() { pool_.clear(); }

  bool is_idle() const { return running_.empty() && waiting_.empty(); }
  Statistics statistics() const;
  Runner& runner() { return runner_; }

 private:
  struct Sequence : BlockTable {
    Request request;
    std::shared_ptr<RequestHandle> handle;
    std::vector<int32_t> draft_tokens;
    bool is_decoding = false;  // The cache has its prompt.
    Finish finish = Finish::not_yet;
    std::exception_ptr failure;
    int64_t scored = 0;  // The prompt's ids whose successor has been scored.

    int64_t replied() const { return std::ssize(ids) - std::ssize(request.prompt); }
    bool is_scoring() const {
      return request.scores_prompt && scored + 1 < std::ssize(request.prompt);
    }
  };
  using Batch = std::vector<Sequence*>;

  void retire_finished();
  void restart_long_sequences();
  void make_room();
  void admit();
  bool fork(Sequence& next);
  void advance(const Batch& batch);
  Pass pass_for(const Batch& batch);
  static void score(Sequence& sequence, const Logits& logits, int64_t count);
  int64_t accept(Sequence& sequence, const Logits& logits, int64_t slot) const;
  int32_t choose(Sequence& sequence, const Logits& logits, int64_t slot, int64_t output) const;
  int64_t draft_length_for(const Sequence& sequence) const;

  SchedulerOptions options_;
  Runner runner_;
  PagePool pool_;
  int64_t context_;
  int64_t longest_short_row_;
  std::list<Sequence> running_, waiting_;  // By age.
  Statistics totals_;
};

}  // namespace proa
