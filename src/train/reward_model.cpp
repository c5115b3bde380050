#include "train/reward_model.h"

#include <nlohmann/json.hpp>

#include "core/threads.h"
#include "data/reward_inputs.h"
#include "models/head_runner.h"

namespace proa {
namespace {

constexpr int64_t kRepliesAtOnce = 8;

ModelSource reward_source(const std::string& folder) {
  const std::optional<HeadChoice> head = locate_model(folder, "", ModelParts::config).find_head();
  if (!head || head->task != Task::text_classification || head->labels.size() != 1) {
    throw InputError(
        "{} is no reward model, which classifies texts with one output; train one with stage=RM",
        folder);
  }
  return locate_model(folder, "", ModelParts::all);
}

Sequence dialogue_of(const Reply& reply) {
  const RowValue row = RowValue::of(*reply.row);
  if (!row["messages"].is_set()) return Completion{row["prompt"].text(), reply.text};
  Conversation turns;
  turns.add_messages(row["messages"]);
  turns.set_tools(row["tools"]);
  turns.add("assistant", reply.text);
  return turns;
}

class RewardModel {
 public:
  RewardModel(const std::string& folder, const CompileOptions& options)
      : model_(reward_source(folder), Weights::stored),
        runner_(model_, {.device = options.device, .precision = options.precision}),
        inputs_(model_.source.tokenizer_folder(), model_.network.spec().vocabulary,
                longest_input(model_), model_.network.spec().is_causal) {}

  std::vector<std::optional<double>> operator()(std::span<const Reply> replies) {
    std::vector<Example> examples(replies.size());
    parallel_for(std::ssize(replies), [&](int64_t i) {
      try {
        examples[i] = inputs_(dialogue_of(replies[i])).example;
      } catch (const InputError& error) {
        throw InputError("{}: {}", replies[i].place, error.what());
      }
    });
    std::vector<std::optional<double>> rewards;
    for (const std::vector<float>& outputs : runner_(examples, kRepliesAtOnce))
      rewards.emplace_back(outputs[0]);
    return rewards;
  }

 private:
  Model model_;
  HeadRunner runner_;
  RewardInputs inputs_;
};

}  // namespace

Scorer reward_model(const std::string& folder, const CompileOptions& options) {
  const auto model = std::make_shared<RewardModel>(folder, options);
  return {(fs::path(folder) / "").parent_path().filename(),
          [model](std::span<const Reply> replies) { return (*model)(replies); }};
}

}  // namespace proa
