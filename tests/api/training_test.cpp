#include "proa/training.h"

#include <gmock/gmock.h>

#include "core/files.h"
#include "support/testing.h"

namespace proa {
namespace {

class PublicTrainer : public testing::Test {
 protected:
  std::vector<training::Metrics> run_grpo(const training::Options& options) const {
    write_file(folder / "rows.jsonl",
               "{\"prompt\": \"a\", \"answer\": \"1\"}\n{\"prompt\": \"b\", \"answer\": \"5\"}\n");
    return training::train(
        {"model_name_or_path=" + std::string(PROA_FIXTURES) + "/../../examples/demo/tiny",
         "continue_training=false", "fine_tuning=full",
         "train_dataset_path=" + (folder / "rows.jsonl").string(),
         "output_dir=" + (folder / "out").string(), "reward_funcs=mine", "num_generations=2",
         "per_device_train_batch_size=2", "max_completion_length=3", "random_shuffle=false",
         "max_steps=2", "logging_steps=1"},
        options);
  }

  TempDir temporary;
  fs::path folder = temporary.path();
};

TEST_F(PublicTrainer, ARewardThatThrowsLeavesARunThatResumes) {
  bool is_broken = true;
  training::Options options;
  options.rewards["mine"] = [&](const training::Completion& completion) {
    if (is_broken && completion.prompt == "b") throw std::out_of_range("no such prompt");
    return std::stod(completion.reference);
  };
  EXPECT_THAT([&] { run_grpo(options); }, testing::ThrowsMessage<std::runtime_error>(
                                              testing::HasSubstr("rows.jsonl:2: no such prompt")));
  is_broken = false;
  const std::vector<training::Metrics> history = run_grpo(options);
  ASSERT_EQ(history.size(), 1);
  EXPECT_EQ(history[0].at("step"), 2);
  EXPECT_EQ(history[0].at("reward"), 5);
}

TEST_F(PublicTrainer, ACallbacksExceptionComesAfterTheModelIsWritten) {
  training::Options options{.rewards = {{"mine", [](const training::Completion&) { return 0.0; }}}};
  std::vector<int32_t> reply;
  options.on_metrics = [&](const training::Metrics&, const pretrained::Model& model) -> bool {
    reply = model.generate({"a"}, {.max_new_tokens = 4})[0].ids;
    throw std::out_of_range("enough");
  };
  EXPECT_THROW(run_grpo(options), std::out_of_range);
  const pretrained::Model saved((folder / "out").string());
  EXPECT_EQ(saved.generate({"a"}, {.max_new_tokens = 4})[0].ids, reply);
  EXPECT_TRUE(fs::exists(folder / "out/checkpoint-1"));
}

}  // namespace
}  // namespace proa
