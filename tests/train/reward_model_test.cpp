#include "train/reward_model.h"

#include <gmock/gmock.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "support/testing.h"

namespace proa {
namespace {

// Scores the chosen replies of a file of pairs, and compares them with TRL's.
void expect_rewards(const fs::path& model, const std::string& file, const std::string& name) {
  std::vector<Reply> replies;
  std::ifstream lines(fixture("judged") / file);
  for (std::string line; std::getline(lines, line);) {
    const Json pair = Json::parse(line);
    const bool is_chat = pair["prompt"].is_array();
    const Json facts{{is_chat ? "messages" : "prompt", pair["prompt"]}};
    replies.push_back({.row = std::make_shared<const Json>(facts),
                       .text = is_chat ? pair["chosen"][0]["content"] : pair["chosen"]});
  }
  std::vector<double> rewards;
  for (const auto& reward : reward_model(model, {}).score(replies)) rewards.push_back(*reward);
  const std::vector<double> wanted = read_json_object(fixture("judged/rewards.json"))[name];
  EXPECT_THAT(rewards, testing::Pointwise(testing::DoubleNear(1e-4), wanted));
}

TEST(RewardModel, ADecoderScoresRepliesWithItsOwnTemplate) {
  const TempDir folder;
  fs::copy(fixture("../../examples/demo/tiny"), folder.path());
  fs::copy(fixture("tasks/qwen3-regression"), folder.path(),
           fs::copy_options::overwrite_existing | fs::copy_options::recursive);
  expect_rewards(folder.path(), "chat_pairs.jsonl", "rm-chats");
  expect_rewards(folder.path(), "text_pairs.jsonl", "rm-texts");
}

TEST(RewardModel, AnEncoderScoresAPairOfTexts) {
  expect_rewards(fixture("tasks/roberta"), "text_pairs.jsonl", "rm-encoder");
}

TEST(RewardModel, OtherModelsAreRefused) {
  for (const char* model : {"models/llama", "tasks/bert"}) {
    EXPECT_THAT([&] { reward_model(fixture(model), {}); },
                testing::ThrowsMessage<InputError>(testing::HasSubstr("is no reward model")));
  }
}

}  // namespace
}  // namespace proa
