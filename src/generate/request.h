// A request to the generation engine, and the handle through which its tokens come back.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "generate/prompt_image.h"
#include "generate/sampler.h"

namespace proa {

// Keeps one reply within a format, by masking logits.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // Sets the logits of the tokens that cannot come next to minus infinity, stop tokens included.
  virtual void restrict(std::span<float> logits) = 0;

  // Records the token that was chosen.
  virtual void advance(int32_t id) = 0;
};

// A prompt, and how to continue it.
struct Request {
  std::vector<int32_t> prompt;
  Sampling sampling;
  uint64_t seed = 0;
  int64_t max_new_tokens = std::numeric_limits<int32_t>::max();
  std::set<int32_t> stop_ids;
  int32_t variant = 0;  // An index into RunnerOptions::variants.

  // If this is set, each token comes with its log-probability and those of this many top tokens.
  std::optional<int64_t> alternatives;
  // With `alternatives`, the prompt's tokens but the first come too, and so does a stop token.
  bool scores_prompt = false;
  std::shared_ptr<Constraint> constraint;
  std::vector<PromptImage> images;
  EncoderInput media;  // For a model with an encoder.
};

// A generated token. Its log-probabilities are the model's own, before any setting or constraint.
struct Token : Likelihood {
  enum class Part : uint8_t { reply, prompt, stop };

  std::vector<Likelihood> alternatives;
  Part part = Part::reply;  // Only Request::scores_prompt brings the others.
};

// Why a reply ended.
enum class Finish : uint8_t { not_yet, stop, length, cancelled };

// Carries a reply's tokens from the engine's thread to a reader's.
class RequestHandle {
 public:
  // The tokens that the reader has not had yet.
  struct Output {
    std::vector<Token> tokens;  // A stop token is among them only if the prompt is scored.
    Finish finish = Finish::not_yet;
  };

  // Returns the new tokens, and waits up to `most` if there are none. Rethrows the engine's
  // failure.
  Output wait(std::chrono::milliseconds most);

  // Frees the reply's work and memory before the engine's next pass.
  void cancel() { is_cancelled_ = true; }
  bool is_cancelled() const { return is_cancelled_; }

  // The engine calls these to deliver a token and to end the reply.
  void add(Token token);
  void end(Finish finish, std::exception_ptr failure = nullptr);

  std::atomic<int64_t> reused_tokens = 0;  // The prompt's tokens that were in the cache.
  std::atomic<int32_t> stop_id = -1;       // The token that ended the reply, if one did.

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  Output output_;
  std::exception_ptr failure_;
  std::atomic<bool> is_cancelled_ = false;
};

}  // namespace proa
