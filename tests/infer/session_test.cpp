#include "infer/session.h"

#include "support/model_fixtures.h"

namespace proa {
namespace {

class SessionTest : public FixtureModelTest {
 protected:
  std::vector<float> run(std::vector<int32_t> ids, size_t count) {
    ids.resize(count);
    const std::span<const float> logits = session_.logits_after(ids);
    return {logits.begin(), logits.end()};
  }

 private:
  Session session_{decoder()};
};

TEST_P(SessionTest, DecodesTokenByToken) {
  const auto ids = expected<int32_t>("ids");
  for (size_t count = 1; count <= ids.size(); ++count) {
    EXPECT_THAT(run(ids, count), are_logits(logits_after(count))) << count;
  }
}

// The sliding window is 7 tokens.
TEST_P(SessionTest, DecodesAfterPromptsAroundTheWindow) {
  const auto ids = expected<int32_t>("ids");
  for (const size_t prompt : {6, 7, 8, 20}) {
    run(std::vector(30, ids[0] == 0 ? 1 : 0), 30);  // Leaves other keys in the cache.
    for (const size_t count : {prompt, prompt + 1, prompt + 5, prompt - 2}) {
      EXPECT_THAT(run(ids, count), are_logits(logits_after(count))) << prompt << " " << count;
    }
  }
}

TEST_P(SessionTest, KeepsItsCacheAsThatGrows) {
  const auto ids = expected<int32_t>("long_ids");
  run(ids, 20);
  EXPECT_THAT(run(ids, ids.size()), are_logits(expected<float>("long_logits")));
}

INSTANTIATE_TEST_SUITE_P(Families, SessionTest, fixture_models());

}  // namespace
}  // namespace proa
