#include "nn/byte_moments.h"

#include <cmath>

#include "engine/compiler/program.h"
#include "engine/device/cpu/cpu.h"
#include "support/tensors.h"
#include "support/testing.h"

namespace proa {
namespace {

// A weight with its moments. The step runs as the CPU's kernel, or else as its decomposition.
class CodedWeight {
 public:
  CodedWeight(const Shape& shape, const AdamSettings& settings, bool decompose)
      : weight(random_variable(shape, 1)),
        gradient(weight.type()),
        moments_(ByteMoments::for_shape(shape).value()),  // NOLINT(*-unchecked-optional-access)
        state_(moments_.state()),
        program_(moments_.step(weight, gradient,
                               {full({}, 0.1), full({}, 0.5), full({}, 0.25), full({}, 0.125)},
                               dither_, settings),
                 {.decompose = decompose}, KnownValues::recompute) {}

  void step(float dither) {
    dither_.data<float>()[0] = dither;
    program_.run();
  }

  // Checkpoints hold the codes, so these formulas can never change.
  double mean(int64_t at) const {
    const double root = mean_code(at) / 127.0;
    return root * std::fabs(root) * scale("mean_scales", at);
  }
  double variance(int64_t at) const {
    return std::pow((variance_code(at) + 1) / 256.0, 4) * scale("variance_scales", at);
  }
  int mean_code(int64_t at) const { return state_.at("mean_codes").data<const int8_t>()[at]; }
  int variance_code(int64_t at) const {
    return state_.at("variance_codes").data<const uint8_t>()[at];
  }
  int64_t block() const { return state_.at("mean_codes").extent(1); }

  const Variable weight, gradient;

 private:
  double scale(const std::string& name, int64_t at) const {
    return state_.at(name).data<const float>()[at / block()];
  }

  const Variable dither_{TensorType()};
  ByteMoments moments_;
  std::map<std::string, Variable> state_;
  Program program_;
};

class ByteAdam : public testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(, ByteAdam, testing::Bool());

void expect_step(CodedWeight& coded, int step) {
  const int64_t count = coded.weight.type().elements();
  const std::vector<double> gradient = random_values(count, step);
  std::ranges::copy(gradient, coded.gradient.data<float>().begin());
  std::vector<double> weights;
  std::vector<double> means;
  std::vector<double> variances;
  std::vector<double> top_means(count / coded.block());
  std::vector<double> top_variances(top_means.size());
  for (int64_t i = 0; i < count; ++i) {
    means.push_back(0.8 * coded.mean(i) + 0.2 * gradient[i] / 2);
    variances.push_back(0.9 * coded.variance(i) + 0.1 * std::pow(gradient[i] / 2, 2));
    weights.push_back(coded.weight.data<const float>()[i] * 0.97 -
                      0.4 * means[i] / (std::sqrt(8 * variances[i]) + 0.01));
    const int64_t block = i / coded.block();
    top_means[block] = std::max(top_means[block], std::fabs(means[i]));
    top_variances[block] = std::max(top_variances[block], variances[i]);
  }
  const float dither = ByteMoments::dither_at(step);
  coded.step(dither);
  EXPECT_TRUE(all_close(to_vector<double>(coded.weight + 0), weights, 1e-6));
  constexpr double kHalfACode = 0.502;  // With room for rounding at a code's edge.
  for (int64_t i = 0; i < count; ++i) {
    const int64_t block = i / coded.block();
    const double size = 127 * std::sqrt(std::fabs(means[i]) / top_means[block]) + dither;
    ASSERT_NEAR(coded.mean_code(i) * (means[i] < 0 ? -1 : 1), size - 0.5, kHalfACode) << i;
    const double code = 256 * std::pow(variances[i] / top_variances[block], 0.25) - 1 + dither;
    ASSERT_NEAR(coded.variance_code(i), std::max(code, 0.0) - 0.5, kHalfACode) << i;
    ASSERT_NEAR(coded.mean(i), means[i], top_means[block] / 63);
    ASSERT_NEAR(coded.variance(i), variances[i], top_variances[block] / 63);
  }
}

TEST_P(ByteAdam, AStepFollowsTheFormulas) {
  for (const std::string& name : instruction_sets()) {
    SCOPED_TRACE(name);
    use_instruction_set(name);
    for (const Shape& shape : {Shape{67, 256}, {131, 32}}) {
      CodedWeight coded(shape, {0.8, 0.9, 0.01, 0.3}, GetParam());
      for (int step = 2; step < 5; ++step) expect_step(coded, step);
    }
  }
  use_instruction_set(instruction_sets()[0]);
}

// Each block's first element holds its scale, while the others decay by far less than a code a
// step.
TEST_P(ByteAdam, ASlowDecayIsNotLostInRounding) {
  constexpr int kSteps = 2000;
  for (const auto& [moment, holding_gradient] :
       {std::pair(&CodedWeight::mean, 0.001), {&CodedWeight::variance, std::sqrt(0.001)}}) {
    CodedWeight coded({16, 256}, {0.999, 0.999}, GetParam());
    const std::span gradient = coded.gradient.data<float>();
    std::ranges::copy(random_values(4096, 1, 0.7, 1), gradient.begin());
    for (int i = 0; i < 4096; i += 256) gradient[i] = 1;
    coded.step(0.5);
    const auto sum_of_others = [&, read = moment] {
      double total = 0;
      for (int i = 0; i < 4096; ++i) total += i % 256 == 0 ? 0 : (coded.*read)(i);
      return total;
    };
    const double before = sum_of_others();
    for (int i = 0; i < 4096; ++i)
      gradient[i] = i % 256 == 0 ? static_cast<float>(holding_gradient) : 0;
    for (int step = 1; step <= kSteps; ++step) coded.step(ByteMoments::dither_at(step));
    EXPECT_NEAR(sum_of_others() / before / std::pow(0.999, kSteps), 1, 0.1);
  }
}

TEST_P(ByteAdam, NoVarianceRoundsToZero) {
  CodedWeight coded({4096}, {}, GetParam());
  coded.gradient.data<float>()[0] = 1;
  coded.gradient.data<float>()[1] = 1e-10;
  coded.step(0);
  EXPECT_GT(coded.variance(1), 0);
  EXPECT_EQ(coded.mean(1), 0);
  EXPECT_EQ(coded.mean_code(256), 0);  // In a block of zeros.
  EXPECT_EQ(coded.variance_code(256), 0);
}

}  // namespace
}  // namespace proa
