#include "engine/compiler/evaluate.h"
#include "engine/ops/ops.h"
#include "support/model_fixtures.h"

namespace proa {
namespace {

using Row = std::vector<int32_t>;

class DecoderTest : public FixtureModelTest {
 protected:
  // The logits of the last row, run in one pass after the others.
  std::vector<float> last_row_logits(const std::vector<Row>& rows) const {
    Row ids;
    Row positions;
    Row mask;
    for (const Row& row : rows) {
      const auto end = static_cast<int32_t>(ids.size() + row.size());
      for (int32_t position = 0; ids.size() < end; ++position) {
        mask.insert(mask.end(), {static_cast<int32_t>(ids.size()), end, 0, 0});
        ids.push_back(row[position]);
        positions.push_back(position);
      }
    }
    const int64_t count = std::ssize(ids);
    const Tensor hidden =
        network()({tensor(ids, {count}), tensor(positions, {count}), tensor(mask, {count, 4})});
    const Tensor last_row = slice(hidden, 0, count - std::ssize(rows.back()), count);
    return to_vector<float>(network().logits(last_row));
  }
};

// The sliding window is 7 tokens.
TEST_P(DecoderTest, GivesTheLogitsOfTransformersAroundTheWindow) {
  for (const int64_t length : {1, 6, 7, 8, 25}) {
    Row ids = expected<int32_t>("ids");
    std::vector<float> logits = expected<float>("logits");
    ids.resize(length);
    logits.resize(length * network().spec().vocabulary);
    EXPECT_THAT(last_row_logits({ids}), are_logits(logits)) << length;
  }
}

TEST_P(DecoderTest, GivesThemInALongContext) {
  std::vector<float> logits = last_row_logits({expected<int32_t>("long_ids")});
  logits.erase(logits.begin(), logits.end() - network().spec().vocabulary);
  EXPECT_THAT(logits, are_logits(expected<float>("long_logits")));
}

TEST_P(DecoderTest, PackedRowsDoNotSeeEachOther) {
  const Row ids = expected<int32_t>("ids");
  const std::vector<float> logits = last_row_logits({{1, 2, 3}, ids});
  EXPECT_THAT(logits, are_logits(expected<float>("logits")));
  EXPECT_EQ(last_row_logits({{9, 8, 7}, ids}), logits);
}

INSTANTIATE_TEST_SUITE_P(Families, DecoderTest, fixture_models());

}  // namespace
}  // namespace proa
