#include "engine/compiler/program.h"
#include "engine/device/cuda/emulated/card.h"
#include "engine/ops/ops.h"

namespace proa {
namespace {

// About a third of the targets are negative.
void expect_log_probs(int64_t tokens, int64_t classes, int64_t most_labelled, DType precision,
                      double cap = 0) {
  expect_like_float64(
      {{{tokens, 24}}, {{classes, 24}}, {{tokens}, -0.5 * classes, 1.0 * classes, DType::i32}},
      with_gradients([=](const Tensors& x) -> Tensors {
        return {linear_log_prob(x[0], x[1], x[2], most_labelled, cap)};
      }),
      {.precision = precision, .offers = {"loss on 16-bit logits"}});
}

TEST(EmulatedLoss, MatchesFloat64) {
  expect_log_probs(7, 9000, 0, DType::bf16);
  expect_log_probs(21, 1031, 0, DType::f16);
}

TEST(EmulatedLoss, TakesASoftCap) {
  expect_log_probs(9, 1031, 0, DType::f16, 1.5);
}

TEST(EmulatedLoss, TakesOnlyTheLabelledTokens) {
  expect_log_probs(300, 40, 240, DType::bf16);
}

// In bfloat16 this logit, 40.3125, would be rounded by 1/16.
TEST(EmulatedLoss, KeepsTheTargetsLogitInFloat32) {
  const Input hidden{.shape = {1, 2}, .values = {40, 0.3125}};
  const Input weight{.shape = {2, 2}, .values = {1, 1, 1, 0}};
  expect_like_float64(
      {hidden, weight, {.shape = {1}, .dtype = DType::i32, .values = {0}}},
      [](const Tensors& x) -> Tensors { return {linear_log_prob(x[0], x[1], x[2])}; },
      {.offers = {"loss on 16-bit logits"}, .tolerance = 1e-4});
}

TEST(EmulatedLoss, ReportsABrokenPromise) {
  EmulatedCard card;
  const Variable x({DType::f32, {40, 8}});
  const Variable result({DType::f32, {40}});
  Program({{result, linear_log_prob(x, x, Variable({DType::i32, {40}}), 16)}},
          {.device = &card, .precision = DType::bf16}, KnownValues::recompute)
      .run();
  EXPECT_EQ(input_error_of([&] { result.data<const float>(); }),
            "log_prob: 40 targets count, but at most 16 were promised");
}

}  // namespace
}  // namespace proa
