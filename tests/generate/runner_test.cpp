#include "generate/runner.h"

#include "models/adapter.h"
#include "support/model_fixtures.h"

namespace proa {
namespace {

class RunnerTest : public FixtureModelTest {
 protected:
  Runner runner_with(DType dtype) const {
    return Runner(
        {.variants = {&network()}, .cache_dtype = dtype, .cache_tokens = 4096, .state_slots = 3});
  }

  // The three sequences' pages lie among each other's, and backwards.
  static BatchSlot slot_of(const Runner& runner, int32_t number, const std::vector<int32_t>& ids,
                           int32_t begin, int32_t end) {
    BatchSlot slot{{ids.begin() + begin, ids.begin() + end}, {}, begin, number + 1, number + 1};
    for (int32_t page = 0; page < ceil_div(end, runner.layout().page_size); ++page)
      slot.pages.push_back(static_cast<int32_t>(runner.layout().pages) - 1 - 3 * page - number);
    return slot;
  }

  static std::vector<float> copy_of(std::span<const float> logits) {
    return {logits.begin(), logits.end()};
  }

  const std::vector<int32_t> ids = expected<int32_t>("ids");
};

// The sliding window is 7 tokens.
TEST_P(RunnerTest, DecodesSequencesOfDifferentLengthsTogether) {
  Runner runner = runner_with(DType::f32);
  std::vector<int32_t> done{1, 6, 9};
  Pass prompts;
  for (int32_t i = 0; i < 3; ++i)
    prompts.batch_slots.push_back(slot_of(runner, i, ids, 0, done[i]));
  for (Pass pass = prompts; done[2] <= ids.size();) {
    const Logits logits = runner.run(pass);
    for (int32_t i = 0; i < 3; ++i) {
      EXPECT_THAT(copy_of(logits.of(i)), are_logits(logits_after(done[i]))) << i << " " << done[i];
      if (done[i]++ < ids.size())
        pass.batch_slots[i] = slot_of(runner, i, ids, done[i] - 1, done[i]);
    }
  }
}

TEST_P(RunnerTest, ReadsALongPromptInChunksOverAnOldOne) {
  Runner runner = runner_with(DType::f32);
  runner.run({{slot_of(runner, 1, ids, 0, 20)}});
  const auto all = expected<int32_t>("long_ids");
  const auto size = static_cast<int32_t>(all.size());
  const bool is_long = size > longest_short_row(network().spec());
  for (int32_t begin = 0; begin < size - 2; begin += 67)
    runner.run({.batch_slots = {slot_of(runner, 1, all, begin, std::min(begin + 67, size - 2))},
                .is_long = is_long});
  const Logits logits = runner.run(
      {.batch_slots = {slot_of(runner, 1, all, size - 2, size)}, .outputs = 2, .is_long = is_long});
  EXPECT_THAT(copy_of(logits.of(0, 1)), are_logits(expected<float>("long_logits")));
}

// The base's sequence gets transformers' logits, and the adapter's two those of the adapter alone.
TEST_P(RunnerTest, RunsAnAdapterAndItsBaseInOnePass) {
  const Model base({.folder = folder}, Weights::stored);
  const Model adapted({.folder = folder, .adapter = folder / "adapter"}, Weights::stored);
  ASSERT_TRUE(can_mix(adapted, false));
  Model both({.folder = folder}, Weights::stored);
  const Variable shares = mix_adapters(both, {&base, &base, &adapted});
  Runner runner({.variants = {&base.network, &base.network, &adapted.network},
                 .mixtures = {{&both.network, {0, 1, 2}, shares}},
                 .cache_tokens = 4096,
                 .state_slots = 3});
  Runner alone({.variants = {&adapted.network}, .cache_tokens = 4096, .state_slots = 3});
  for (int32_t begin = 0, end = 5; end < 10; begin = end++) {
    Pass pass;
    for (const int32_t i : {0, 1, 2})
      pass.batch_slots.emplace_back(slot_of(runner, i, ids, begin, end)).variant = i > 0 ? 2 : 0;
    const Logits logits = runner.run(pass);
    const auto wanted = copy_of(alone.run({{slot_of(alone, 0, ids, begin, end)}}).of(0));
    EXPECT_THAT(copy_of(logits.of(0)), are_logits(logits_after(end))) << end;
    for (const int32_t i : {1, 2}) EXPECT_THAT(copy_of(logits.of(i)), are_logits(wanted)) << end;
  }
}

// Rounding may flip a choice of experts or entries, so the bound is on the typical token.
TEST_P(RunnerTest, KeepsACacheInFewerBits) {
  for (const auto& [dtype, bound] : {std::pair(DType::f16, 0.01F), {DType::u8, 0.1F}}) {
    Runner runner = runner_with(dtype);
    std::vector<float> errors;
    for (int32_t count = 1; count <= ids.size(); ++count) {
      const std::span<const float> found =
          runner.run({{slot_of(runner, 0, ids, count - 1, count)}}).of(0);
      const std::vector<float> wanted = logits_after(count);
      float& largest = errors.emplace_back();
      for (size_t i = 0; i < wanted.size(); ++i)
        largest = std::max(largest, std::fabs(found[i] - wanted[i]));
    }
    std::ranges::sort(errors);
    EXPECT_LT(errors[errors.size() / 2], bound) << name_of(dtype);
  }
}

INSTANTIATE_TEST_SUITE_P(Families, RunnerTest, fixture_models());

}  // namespace
}  // namespace proa
