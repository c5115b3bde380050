#include <limits>

#include "engine/autodiff/grad.h"
#include "engine/device/cpu/cpu.h"
#include "support/tensors.h"
#include "support/testing.h"

namespace proa {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

TEST(Shapes, ZeroDimIsNotOneElement) {
  const Tensor one = tensor<float>({2}, {1});
  const Tensor scalar = sum(one);
  EXPECT_EQ(scalar.shape(), Shape{});
  EXPECT_EQ((scalar * scalar).shape(), Shape{});
  EXPECT_EQ((scalar * one).shape(), Shape{1});
  EXPECT_EQ(grad(scalar * scalar, {scalar})[0].shape(), Shape{});
  EXPECT_THROW(grad(one, {one}), InputError);
  EXPECT_THROW(sum(scalar, {0}), InputError);
}

TEST(Shapes, EmptyTensorsFlowThrough) {
  const Tensor none = random_variable({3, 0}, 1);
  EXPECT_THAT(to_vector<float>(sum(exp(none), {1})), ElementsAre(0, 0, 0));
  EXPECT_EQ(to_vector<float>(linear(none, none)), std::vector<float>(9, 0));
  EXPECT_TRUE(to_vector<float>(none + 1).empty());
}

TEST(Shapes, ErrorsAreRaisedWhereTheOpIsWritten) {
  const Tensor x = zeros({DType::f32, {2, 3}});
  EXPECT_EQ(input_error_of([&] { matmul(x, x); }),
            "matmul: [2, 3] has 3 columns, but [2, 3] has 2 rows");
  EXPECT_EQ(input_error_of([&] { return x + transpose(x); }),
            "add: the shapes [2, 3] and [3, 2] do not broadcast");
  EXPECT_THAT(input_error_of([&] { reshape(x, {4, -1}); }), HasSubstr("reshape: [2, 3] cannot"));
  EXPECT_THAT(input_error_of([&] { to_vector<float>(gather(x, iota(3))); }), HasSubstr("index 2"));
}

TEST(Types, OpsPromote) {
  const Tensor whole = iota(3);
  EXPECT_THROW(whole + zeros({DType::f32, {}}), TypeError);
  EXPECT_EQ((whole + 1).dtype(), DType::i32);
  EXPECT_THAT(to_vector<float>(whole / 2), ElementsAre(0, 0.5, 1));
  EXPECT_EQ((zeros({DType::bf16, {}}) * 2.5).dtype(), DType::bf16);
  EXPECT_EQ((zeros({DType::bf16, {2}}) * zeros({DType::f16, {}})).dtype(), DType::f32);
  EXPECT_EQ(less(whole, 1).dtype(), DType::boolean);
}

TEST(Types, NarrowingRoundsToNearestEven) {
  const auto through = [](DType dtype, const std::vector<float>& values) {
    return to_vector<float>(cast(tensor(values, {std::ssize(values)}), dtype));
  };
  EXPECT_THAT(through(DType::bf16, {1 + 0x1p-8F, 1 + 0x3p-8F, -kInfinity}),
              ElementsAre(1, 1 + 0x1p-6F, -kInfinity));
  EXPECT_THAT(through(DType::f16, {1 + 0x1p-11F, 1 + 0x3p-11F, 65519, 65520, -0x3p-25F}),
              ElementsAre(1, 1 + 0x1p-9F, 65504, kInfinity, -0x1p-23F));
}

// Every upper half, with lower halves at and beside a tie. That takes in the infinities and NaNs.
TEST(Types, VectorsNarrowToBfloat16AsScalarsDo) {
  std::vector<float> wide;
  std::vector<uint16_t> wanted;
  for (uint32_t upper = 0; upper <= 0xFFFF; ++upper) {
    for (const uint32_t lower : {0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF})
      wanted.push_back(BFloat16(wide.emplace_back(std::bit_cast<float>(upper << 16 | lower))).bits);
  }
  for (const std::string& name : instruction_sets()) {
    use_instruction_set(name);
    const Tensor narrow = cast(tensor(wide, {std::ssize(wide)}), DType::bf16);
    EXPECT_TRUE(std::ranges::equal(bytes_of(narrow), std::as_bytes(std::span(wanted)))) << name;
  }
  use_instruction_set(instruction_sets()[0]);
}

TEST(Exp, IsAccurateOverItsWholeRange) {
  const std::vector<double> points = random_values(4001, 1, -86, 88.7);
  const std::vector<double> values =
      to_vector<double>(exp(cast(tensor(points, {4001}), DType::f32)));
  for (size_t i = 0; i < points.size(); ++i)
    ASSERT_NEAR(values[i] / std::exp(points[i]), 1, 0x1p-22);
  const std::vector<float> edges =
      to_vector<float>(exp(tensor<float>({-kInfinity, -200, 0, 89, kInfinity, NAN}, {6})));
  EXPECT_THAT(edges, ElementsAre(0, 0, 1, kInfinity, kInfinity, testing::IsNan()));
}

// So many classes that the tokens take two chunks.
TEST(LogProb, ChunksAddUpToTheDecomposition) {
  const Variable hidden = random_variable({211, 3}, 1);
  const Variable weight = random_variable({80001, 3}, 2);
  const Tensor targets = iota(211) * 7;
  const auto results = [&](const Tensor& scores) {
    Tensors all = grad(sum(scores), {hidden, weight});
    all.push_back(scores);
    evaluate(all);
    return all;
  };
  const Tensors actual = results(linear_log_prob(hidden, weight, targets));
  const Tensors expected = results(op::log_prob.decompose({hidden, weight, targets}, {})[0]);
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(all_close(to_vector<double>(actual[i]), to_vector<double>(expected[i]), 1e-5));
  }
}

TEST(Graph, VeryLongChainsNeedNoStack) {
  const Variable start({DType::f64, {}});
  Tensor x = start;
  for (int i = 0; i < 50000; ++i) x = x + start;
  EXPECT_EQ(item(grad(x, {start})[0]), 50001);
}

TEST(Grad, IsZeroWithoutAPath) {
  const Tensor x = random_variable({2}, 1);
  EXPECT_THAT(to_vector<float>(grad(sum(stop_gradient(x) * 2), {x})[0]), ElementsAre(0, 0));
}

}  // namespace
}  // namespace proa
