// Generation on a model that a trainer holds, with its current weights and no copy of them.
#pragma once

#include "data/example.h"
#include "engine/distributed/process_group.h"
#include "generate/chat/processor.h"
#include "generate/scheduler.h"
#include "recipe/recipe.h"
#include "score/scorer.h"

namespace proa {

// What a Generator must have room for.
struct GenerationLoad {
  int64_t longest_prompt = 0;
  int64_t most_replies = 0;  // In one call, over all ranks.
};

// Answers prompts in batches. The data ranks share them out, and each gets all the replies.
class Generator {
 public:
  // Takes max_completion_length, the template and the memory budget from the recipe. The cache
  // takes memory only from the first call.
  Generator(const Recipe& recipe, const Model& model, const fs::path& tokenizer_folder,
            const CompileOptions& options, const GenerationLoad& load,
            const ProcessGroup& group = ProcessGroup::alone());

  // Gives `count` replies to each prompt, side by side. A prompt is an example's tokens before its
  // last reply. They depend on the weights, the prompts and `key`, and on no earlier call.
  // `should_stop` is asked with the share that is done; if it holds on any rank, there is no
  // result.
  std::optional<std::vector<Reply>> answer(std::span<const Example> prompts, int64_t count,
                                           const Sampling& sampling, uint64_t key,
                                           const std::function<bool(double)>& should_stop = {});

  const ChatProcessor& chat() const { return chat_; }

 private:
  Request request_for(const Example& prompt) const;
  std::optional<std::vector<Reply>> run(std::vector<Request> requests,
                                        const std::function<bool(double)>& should_stop);

  const ModelSpec& spec_;
  const ProcessGroup& group_;
  ChatProcessor chat_;
  Request defaults_;
  Scheduler scheduler_;
};

// The memory that a Generator takes on each rank, apart from activations.
int64_t generation_bytes(const Recipe& recipe, const Model& model, const CompileOptions& options,
                         const GenerationLoad& load);

// The recipe's temperature and the keys beside it.
Sampling sampling_of(const Recipe& recipe);

// The recipe's settings for scorers.
ScorerSettings scorer_settings(const Recipe& recipe, const ChatProcessor& chat);

// The tokens before an example's last reply.
int64_t last_reply_start(const Example& example);

// The example's prompt, followed by a reply whose tokens are all labelled.
Example with_reply(const Example& prompt, std::span<const int32_t> reply);

}  // namespace proa
