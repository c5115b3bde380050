#include "generate/engine.h"

#include "core/random.h"
#include "engine/compiler/evaluate.h"
#include "engine/ops/ops.h"
#include "support/model_fixtures.h"

namespace proa {
namespace {

using Ids = std::vector<int32_t>;

Ids reply_of(RequestHandle& handle) {
  Ids ids;
  for (RequestHandle::Output news; news.finish == Finish::not_yet;) {
    news = handle.wait(std::chrono::seconds(1));
    for (const Token& token : news.tokens) ids.push_back(token.id);
  }
  return ids;
}

// transformers' greedy reply to one prompt also gives its reply to any longer start of the two.
class EngineTest : public FixtureModelTest {
 protected:
  Request after(int64_t known) const {
    Request request{{32, 33, 34, 35, 36}};
    request.prompt.insert(request.prompt.end(), reply.begin(), reply.begin() + known);
    request.max_new_tokens = std::ssize(reply) - known;
    return request;
  }

  Statistics check_replies(RunnerOptions runner, const SchedulerOptions& options) const {
    runner.variants = {runner.variants.empty() ? &network() : runner.variants[0]};
    Scheduler scheduler(runner, options);
    const Shape starts{0, 7, 0, 3, 13, 18};
    std::vector<std::shared_ptr<RequestHandle>> handles;
    for (const int64_t known : starts)
      scheduler.add(after(known), handles.emplace_back(std::make_shared<RequestHandle>()));
    while (!scheduler.is_idle()) scheduler.step();
    for (size_t i = 0; i < starts.size(); ++i)
      EXPECT_EQ(reply_of(*handles[i]), Ids(reply.begin() + starts[i], reply.end())) << i;
    return scheduler.statistics();
  }

  const Ids reply = Config::read(folder / "expected/figures.json").token_ids("reply");
};

TEST_P(EngineTest, RepliesInABatchAsTransformersDoesAlone) {
  check_replies({.cache_tokens = 1024}, {.sequences = 4, .chunk = 4});
}

TEST_P(EngineTest, TakesTurnsInASmallCache) {
  const Statistics statistics = check_replies({.cache_tokens = 48}, {});
  const bool has_one_page = GetParam() == "deepseek_v4" || GetParam().starts_with("qwen4");
  EXPECT_EQ(statistics.preemptions > 0, !has_one_page);
}

// Each token of transformers' greedy reply is the likeliest, also where the prompt is cached.
TEST_P(EngineTest, ScoresAPromptAsItsReplyWas) {
  Scheduler scheduler({.variants = {&network()}, .cache_tokens = 1024}, {.chunk = 4});
  const auto tokens_of = [&](Request request) {
    request.alternatives = 1;
    const auto handle = std::make_shared<RequestHandle>();
    scheduler.add(request, handle);
    while (!scheduler.is_idle()) scheduler.step();
    return handle->wait({}).tokens;
  };
  const std::vector<Token> generated = tokens_of(after(0));
  Request whole = after(std::ssize(reply) - 1);
  whole.scores_prompt = true;
  const std::vector<Token> scored = tokens_of(whole);
  ASSERT_EQ(scored.size(), 4 + reply.size());
  for (size_t i = 0; i < reply.size(); ++i) {
    EXPECT_EQ(scored[4 + i].alternatives.at(0).id, reply[i]);
    EXPECT_NEAR(scored[4 + i].log_prob, generated.at(i).log_prob, 1e-4);
  }
}

TEST_P(EngineTest, IsUnchangedByGuesses) {
  check_replies({.cache_tokens = 1024}, {.sequences = 2, .draft_tokens = 3});
  const Model other({.folder = fixture("models/qwen2")}, Weights::stored);
  const Statistics drafted = check_replies({.draft = &other.network, .cache_tokens = 1024},
                                           {.sequences = 2, .chunk = 8, .draft_tokens = 3});
  EXPECT_GT(drafted.drafted_tokens, 0);
  EXPECT_EQ(drafted.accepted_tokens == drafted.drafted_tokens, GetParam() == "qwen2");
  if (!network().spec().mtp_head) return;
  const Model predicting({.folder = folder}, Weights::stored, 1);
  predicting.initialize(0);
  const RunnerOptions runner{
      .variants = {&predicting.network}, .predicts = true, .cache_tokens = 1024};
  EXPECT_GT(check_replies(runner, {.sequences = 2, .draft_tokens = 2}).drafted_tokens, 0);
}

TEST_P(EngineTest, GoesOnFromAFinishedReply) {
  Scheduler scheduler({.variants = {&network()}, .cache_tokens = 1024}, {});
  InferenceEngine engine(scheduler);
  Request first = after(0);
  first.max_new_tokens = 9;
  reply_of(*engine.submit(first));
  const auto second = engine.submit(after(11));
  EXPECT_EQ(reply_of(*second), Ids(reply.begin() + 11, reply.end()));
  EXPECT_EQ(second->reused_tokens, 5 + 8);
}

INSTANTIATE_TEST_SUITE_P(Families, EngineTest, fixture_models());

// Prompts of the long row's ids, some with common prefixes, in a cache with few window pages. The
// expected replies come from whole rows, without a cache.
class WindowTest : public FixtureModelTest {
 protected:
  bool is_greedy(const Ids& prompt, const Ids& reply) const {
    Ids row = prompt;
    row.insert(row.end(), reply.begin(), reply.end());
    const auto count = static_cast<int32_t>(row.size());
    Ids mask;
    for (int32_t i = 0; i < count; ++i) mask.insert(mask.end(), {i, count, 0, 0});
    const Tensor logits =
        network().logits(network()({tensor(row, {count}), iota(count), tensor(mask, {count, 4})}));
    const Ids best = to_vector<int32_t>(top_k(logits, 1));
    return std::ranges::equal(reply, std::span(best).subspan(prompt.size() - 1, reply.size()));
  }

  Ids prompt_of(int64_t common, int64_t own, uint64_t key) const {
    Ids ids = expected<int32_t>("long_ids");
    ids.resize(common);
    for (int64_t i = 0; i < own; ++i) ids.push_back(static_cast<int32_t>(random_bits(key, i) % 37));
    return ids;
  }
};

TEST_P(WindowTest, RepliesAsWithoutACache) {
  for (const int64_t draft_tokens : {0, 2}) {
    Scheduler scheduler({.variants = {&network()}, .cache_tokens = 4096},
                        {.sequences = 3, .chunk = 16, .draft_tokens = draft_tokens});
    EXPECT_LE(scheduler.runner().layout().window_pages, 12);
    std::vector<std::pair<Ids, std::shared_ptr<RequestHandle>>> all;
    for (uint64_t i = 0; i < 16; ++i) {
      const uint64_t key = random_bits(draft_tokens, i - static_cast<uint64_t>(i % 3 == 2));
      Request request{prompt_of(key % 3 * 60, 1 + key / 3 % 90, key)};
      request.max_new_tokens = 1 + static_cast<int64_t>(random_bits(1, i) % 50);
      scheduler.add(request,
                    all.emplace_back(request.prompt, std::make_shared<RequestHandle>()).second);
    }
    while (!scheduler.is_idle()) scheduler.step();
    for (const auto& [prompt, handle] : all) EXPECT_TRUE(is_greedy(prompt, reply_of(*handle)));
    EXPECT_GT(scheduler.statistics().reused_tokens, 0);
  }
}

TEST_P(WindowTest, ReusesASystemPromptThatTheWindowHasLeft) {
  Scheduler scheduler({.variants = {&network()}, .cache_tokens = 4096},
                      {.sequences = 4, .chunk = 16});
  for (uint64_t i = 0; i < 5; ++i) {
    Request request{prompt_of(320, 200, i)};
    request.max_new_tokens = 2;
    const auto handle = std::make_shared<RequestHandle>();
    scheduler.add(request, handle);
    while (!scheduler.is_idle()) scheduler.step();
    EXPECT_TRUE(is_greedy(request.prompt, reply_of(*handle)));
    // The second prompt shows where they branch.
    EXPECT_TRUE(i < 2 || handle->reused_tokens == 320) << handle->reused_tokens;
  }
}

INSTANTIATE_TEST_SUITE_P(Families, WindowTest, testing::Values("mistral", "gemma2", "gemma4_text"));

class LongRopeTest : public FixtureModelTest {};

TEST_P(LongRopeTest, RepliesPastTheOriginalContext) {
  const Ids reply = Config::read(folder / "expected/figures.json").token_ids("long_reply");
  for (const int64_t draft_tokens : {0, 3}) {
    Scheduler scheduler({.variants = {&network()},
                         .draft = draft_tokens > 0 ? &network() : nullptr,
                         .cache_tokens = 1024},
                        {.sequences = 4, .draft_tokens = draft_tokens});
    const Shape starts{0, 10, 11, 4, 16};
    std::vector<std::shared_ptr<RequestHandle>> handles;
    for (const int64_t known : starts) {
      Request request{Ids(20)};
      for (int32_t i = 0; i < 20; ++i) request.prompt[i] = 32 + i % 5;
      request.prompt.insert(request.prompt.end(), reply.begin(), reply.begin() + known);
      request.max_new_tokens = std::ssize(reply) - known;
      scheduler.add(request, handles.emplace_back(std::make_shared<RequestHandle>()));
    }
    while (!scheduler.is_idle()) scheduler.step();
    for (size_t i = 0; i < starts.size(); ++i)
      EXPECT_EQ(reply_of(*handles[i]), Ids(reply.begin() + starts[i], reply.end())) << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Families, LongRopeTest, testing::Values("phi3_long"));

class BusyEngineTest : public EngineTest {};

TEST_P(BusyEngineTest, ServesManyThreadsThatComeAndGo) {
  Scheduler scheduler({.variants = {&network()}, .cache_tokens = 96},
                      {.sequences = 4, .chunk = 8, .draft_tokens = 2});
  InferenceEngine engine(scheduler);
  std::vector<std::jthread> clients;
  clients.reserve(8);
  for (int client = 0; client < 8; ++client) {
    clients.emplace_back([&, client] {
      for (int turn = 0; turn < 12; ++turn) {
        const int known = (client * 5 + turn * 3) % 19;
        const auto handle = engine.submit(after(known));
        if ((client + turn) % 4 == 0) {
          handle->wait(std::chrono::milliseconds(turn % 3));
          handle->cancel();
        } else {
          EXPECT_EQ(reply_of(*handle), Ids(reply.begin() + known, reply.end()));
        }
        EXPECT_LE(engine.statistics().running, 4);
      }
    });
  }
}

TEST_P(BusyEngineTest, DrawsTheSameTokensWithGuessesAndWithout) {
  const Model other({.folder = fixture("models/qwen2")}, Weights::stored);
  std::vector<Ids> replies;
  for (const Network* draft : {static_cast<const Network*>(nullptr), &other.network}) {
    Scheduler scheduler({.variants = {&network()}, .draft = draft, .cache_tokens = 512},
                        {.draft_tokens = draft != nullptr ? 4 : 0});
    InferenceEngine engine(scheduler);
    replies.push_back(reply_of(*engine.submit({{1, 2}, {.temperature = 0.7}, 5, 200})));
    EXPECT_EQ(engine.statistics().accepted_tokens > 0, draft != nullptr);
  }
  EXPECT_EQ(replies[0], replies[1]);
}

INSTANTIATE_TEST_SUITE_P(Families, BusyEngineTest, testing::Values("qwen2", "qwen3_next"));

}  // namespace
}  // namespace proa
