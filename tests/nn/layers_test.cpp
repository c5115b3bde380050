#include "nn/layers.h"

#include <algorithm>
#include <cmath>

#include "engine/autodiff/grad.h"
#include "engine/compiler/evaluate.h"
#include "engine/compiler/program.h"
#include "engine/ops/ops.h"
#include "nn/rotary.h"
#include "support/testing.h"

namespace proa {
namespace {

TEST(Softplus, KeepsTheDigitsOfSmallResults) {
  std::vector<double> points;
  for (int i = -600; i <= 600; ++i) points.push_back(i / 8.0);
  for (const auto& [dtype, error] : {std::pair(DType::f32, 1e-6), {DType::f64, 1e-15}}) {
    const std::vector<double> found =
        softplus(cast(tensor(points, {std::ssize(points)}), dtype)).values<double>();
    for (size_t i = 0; i < points.size(); ++i)
      EXPECT_NEAR(found[i] / std::log1p(std::exp(points[i])), 1, error) << points[i];
  }
}

TEST(Rotary, AnglesStayExactFarIntoTheContext) {
  const Rotary rotary{{1, 0.31622776601683794, 1e-4}};
  const std::vector<int32_t> positions{256, 257, 2048, 2049, 131070, 131071};
  const Rotary::Angles angles = rotary.at(tensor(positions, {6}));
  std::vector<double> cosines;
  std::vector<double> sines;
  for (const int32_t position : positions) {
    for (const double frequency : rotary.frequencies) {
      cosines.push_back(std::cos(position * frequency));
      sines.push_back(std::sin(position * frequency));
    }
  }
  const auto near = testing::DoubleNear(1e-7);
  EXPECT_THAT(to_vector<double>(angles.cos), testing::Pointwise(near, cosines));
  EXPECT_THAT(to_vector<double>(angles.sin), testing::Pointwise(near, sines));
}

TEST(Dropout, DropsItsShareAndKeepsTheMean) {
  const Tensor ones = full({DType::f32, {200, 100}}, 1);
  const Tensor noise = iota(200, DType::i64);
  const std::vector<float> values = to_vector<float>(dropout(ones, 0.2, noise, "here"));
  EXPECT_THAT(values, testing::Each(testing::AnyOf(0, testing::FloatEq(1.25))));
  EXPECT_NEAR(std::ranges::count(values, 0), 4000, 230);  // Four standard deviations.
  EXPECT_NE(to_vector<float>(dropout(ones, 0.2, noise, "there")), values);
  EXPECT_THAT(to_vector<float>(dropout(ones, 0.2, {}, "here")), testing::Each(1));
  EXPECT_THAT(to_vector<float>(dropout(ones, 1, noise, "here")), testing::Each(0));
}

// Each element's draw, with a mean of 0 and a variance of 1.
Tensor standard_draws(int64_t tokens, int64_t width, double rate, std::string_view site) {
  const Tensor ones = full({DType::f32, {tokens, width}}, 1);
  return (dropout(ones, rate, iota(tokens, DType::i64), site) - 1) * std::sqrt((1 - rate) / rate);
}

// Checks that sums of `terms` standard draws, or of their products, are as if those were
// independent. The bounds are about five standard errors.
void expect_independent(const Tensor& sums, int64_t terms, double largest) {
  const Tensor scores = cast(sums, DType::f64) / std::sqrt(terms);
  const auto count = static_cast<double>(scores.type().elements());
  EXPECT_NEAR(item(sum(scores)) / count, 0, 5 / std::sqrt(count));
  EXPECT_NEAR(item(sum(scores * scores)) / count, 1, 8 / std::sqrt(count));
  EXPECT_LT(item(max(reshape(abs(scores), {-1}), {0})), largest);
}

TEST(Dropout, ColumnsTokensAndSitesAreIndependent) {
  constexpr int64_t kSide = 1024;
  for (const double rate : {0.05, 0.5}) {
    SCOPED_TRACE(rate);
    const Tensor draws = standard_draws(kSide, kSide, rate, "here");
    for (const Tensor& x : {draws, transpose(draws)}) {
      expect_independent(sum(x, {1}), kSide, 5);
      const auto part = [&](int64_t first, int64_t count) {
        return slice(x, 0, first, first + count);
      };
      // Products of rare drops have a long tail.
      expect_independent(linear(part(0, 256), part(256, 256)), kSide, rate == 0.5 ? 5.5 : 7.5);
      // Neighbours, in twos and threes, are where a hash of evenly spaced keys would fail.
      const Tensor pairs = part(0, kSide - 2) * part(1, kSide - 2);
      expect_independent(sum(pairs, {1}), kSide, 6);
      if (rate == 0.5) expect_independent(sum(pairs * part(2, kSide - 2), {1}), kSide, 5);
    }
    expect_independent(sum(draws * standard_draws(kSide, kSide, rate, "there"), {1}), kSide, 6);
  }
}

TEST(Dropout, ATokenHasOneMaskInAnyBatchAndAnyProduct) {
  const Tensor x = cast(reshape(iota(60 * 33) + 1, {60, 33}), DType::f32);
  const Tensor noise = iota(60, DType::i64);
  const std::vector<float> expected =
      to_vector<float>(slice(dropout(x, 0.5, noise, "here"), 0, 7, 58));
  const Tensor some = slice(x, 0, 7, 58);
  const Tensor their_noise = slice(noise, 0, 7, 58);
  EXPECT_EQ(to_vector<float>(dropout(some, 0.5, their_noise, "here")), expected);
  const Tensor identity = cast(equal(expand_dims(iota(33), 1), iota(33)), DType::f32);
  EXPECT_EQ(to_vector<float>(dropout_linear(some, identity, 0.5, their_noise, "here")), expected);
}

TEST(Dropout, ItsProductsKeepNoCopyOfTheInput) {
  const Variable x({DType::f32, {256, 256}});
  const Variable noise({DType::i64, {256}});
  std::vector<Variable> weights;
  Tensor total = zeros({DType::f32, {256, 4}});
  for (const char* site : {"q", "k", "v"}) {
    weights.emplace_back(TensorType{DType::f32, {4, 256}});
    total = total + dropout_linear(x, weights.back(), 0.05, noise, site);
  }
  const Tensors found = grad(sum(total * total), {weights.begin(), weights.end()});
  const Program step({{weights[0], found[0]}, {weights[1], found[1]}, {weights[2], found[2]}}, {},
                     KnownValues::recompute);
  EXPECT_LT(step.cost().arena_bytes, x.type().bytes() / 4);
}

}  // namespace
}  // namespace proa
