#include <random>

#include "fuzz/targets.h"
#include "support/testing.h"

namespace proa {
namespace {

constexpr int kTrials = 300;

std::string mutate(std::string input, const std::string& other, std::mt19937& random) {
  const size_t at = random() % (input.size() + 1);
  const size_t length = 1 + random() % 8;
  switch (random() % 4) {
    case 0: return input.erase(at, length);
    case 1: return input.insert(at, other, random() % (other.size() + 1), length);
    case 2: return input.replace(at, 1, 1, static_cast<char>(random()));
    default: return input.replace(at, 1, 1, static_cast<char>(input[at] + 1));
  }
}

class Mutations : public ::testing::TestWithParam<size_t> {};

TEST_P(Mutations, AreRefusedOrKeepTheProperties) {
  const FuzzTarget& target = fuzz_targets()[GetParam()];
  const std::vector<std::string> seeds = target.seeds();
  std::mt19937 random(GetParam());
  int accepted = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const std::string& seed = seeds[trial % seeds.size()];
    const std::string input = mutate(seed, seeds[random() % seeds.size()], random);
    ASSERT_NO_THROW(accepted += target.accepts(input) ? 1 : 0) << ::testing::PrintToString(input);
  }
  // Otherwise the mutations reach only one side of the checks.
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, kTrials);
}

INSTANTIATE_TEST_SUITE_P(Parsers, Mutations, ::testing::Range<size_t>(0, fuzz_targets().size()),
                         [](const auto& test) {
                           return std::string(fuzz_targets()[test.param].name);
                         });

}  // namespace
}  // namespace proa
