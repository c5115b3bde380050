#include "engine/check/op_table.h"

#include "engine/autodiff/grad.h"
#include "engine/check/compare.h"
#include "engine/compiler/program.h"
#include "engine/device/cpu/cpu.h"
#include "engine/ops/ops.h"
#include "support/tensors.h"

namespace proa {
namespace {

constexpr double kFloatTolerance = 5e-6;

class OpTable : public testing::TestWithParam<OpCase> {
 protected:
  // Variables, which no pass folds, with the float32 operands as `real` and moved by `step` along
  // a fixed direction.
  Tensors operands(DType real, double step = 0) const {
    Tensors result;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool is_free = inputs[i].dtype == DType::f32;
      Tensor value = tensor(inputs[i].values, inputs[i].shape);
      if (is_free) value = value + direction(value.type(), i) * step;
      const Variable variable({is_free ? real : inputs[i].dtype, inputs[i].shape});
      assign({{variable, cast(value, variable.dtype())}});
      result.push_back(variable);
    }
    return result;
  }

  static Tensor direction(const TensorType& type, uint64_t seed) {
    return cast(tensor(random_values(type.elements(), 100 + seed), type.shape), type.dtype);
  }

  // Squaring makes the second derivative of a linear op pass through its rule too.
  static Tensor objective(const Tensors& x) {
    const Tensor y = GetParam().apply(x);
    return sum((y * y * 0.1 + y) * direction(y.type(), 50));
  }

  Tensors free_of(const Tensors& x) const {
    Tensors free;
    for (size_t i = 0; i < x.size(); ++i) {
      if (inputs[i].dtype == DType::f32) free.push_back(x[i]);
    }
    return free;
  }

  // The derivative of `value` along the fixed direction.
  Tensor derivative(const Tensor& value, const Tensors& x) const {
    const Tensors gradients = grad(value, free_of(x));
    Tensor result = zeros(value.type());
    for (size_t i = 0, next = 0; i < x.size(); ++i) {
      if (inputs[i].dtype == DType::f32)
        result = result + sum(gradients[next++] * direction(x[i].type(), i));
    }
    return result;
  }

  void expect_finite_difference(const std::function<Tensor(const Tensors&)>& f) const {
    constexpr double kStep = 1e-6;
    const double difference =
        (item(f(operands(DType::f64, kStep))) - item(f(operands(DType::f64, -kStep)))) /
        (2 * kStep);
    const Tensors x = operands(DType::f64);
    EXPECT_NEAR(item(derivative(f(x), x)), difference, 1e-6 * (1 + std::fabs(difference)));
  }

  static void for_each_instruction_set(const std::function<void()>& check) {
    for (const std::string& name : instruction_sets()) {
      SCOPED_TRACE(name);
      use_instruction_set(name);
      check();
    }
    use_instruction_set(instruction_sets()[0]);
  }

  Inputs inputs = with_values(GetParam().inputs);
};

TEST_P(OpTable, MatchesItsDefinition) {
  const Tensor wide = GetParam().apply(operands(DType::f64));
  const Shape strides = dense_strides(wide.shape());
  std::vector<double> expected;
  for (int64_t at = 0; at < wide.type().elements(); ++at) {
    Shape index = wide.shape();
    for (size_t axis = 0; axis < index.size(); ++axis)
      index[axis] = at / strides[axis] % index[axis];
    expected.push_back(GetParam().reference(inputs, index));
  }
  EXPECT_TRUE(all_close(to_vector<double>(wide), expected, 1e-12));
  const Tensors x = operands(DType::f32);
  for_each_instruction_set([&] {
    EXPECT_TRUE(all_close(to_vector<double>(GetParam().apply(x)), expected, kFloatTolerance));
  });
}

TEST_P(OpTable, DerivativesMatchFiniteDifferences) {
  expect_finite_difference(objective);
  expect_finite_difference([this](const Tensors& x) { return derivative(objective(x), x); });
}

// float64 has no fused kernels, so it runs the decompositions that the test above has checked.
TEST_P(OpTable, BackwardKernelsMatchFloat64) {
  const Tensors wide = operands(DType::f64);
  const Tensors expected = grad(objective(wide), free_of(wide));
  evaluate(expected);
  const Tensors x = operands(DType::f32);
  for_each_instruction_set([&] {
    const Tensors actual = grad(objective(x), free_of(x));
    evaluate(actual);
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_TRUE(
          all_close(to_vector<double>(actual[i]), to_vector<double>(expected[i]), kFloatTolerance))
          << "input " << i;
    }
  });
}

// Operands that are exact in bfloat16 lose nothing on that path, so the usual tolerance holds.
TEST_P(OpTable, AllowingBfloat16KeepsExactOperandsExact) {
  if (!GetParam().has_bf16_operands) GTEST_SKIP();
  Tensors x = operands(DType::f32);
  Tensors wide = x;
  for (size_t i = 0; i < x.size(); ++i) {
    if (x[i].dtype() != DType::f32) continue;
    const Variable rounded(x[i].type());
    assign({{rounded, cast(cast(x[i], DType::bf16), DType::f32)}});
    x[i] = rounded;
    wide[i] = cast(rounded, DType::f64);
  }
  const Tensor result = GetParam().apply(x);
  const Variable actual(result.type());
  Program({{actual, result}}, {.disabled_passes = {"narrow"}, .precision = DType::bf16},
          KnownValues::recompute)
      .run();
  EXPECT_TRUE(all_close(to_vector<double>(actual), to_vector<double>(GetParam().apply(wide)),
                        kFloatTolerance));
}

// The tests above have checked float32.
TEST_P(OpTable, Bfloat16StaysNearFloat32) {
  if (!has_products(GetParam())) GTEST_SKIP();
  for_each_instruction_set(
      [] { EXPECT_EQ(check_op(cpu(), GetParam(), DType::bf16), std::nullopt); });
}

TEST(Int8, StaysNearFloat32) {
  for (const DType precision : {DType::f32, DType::bf16})
    EXPECT_EQ(check_int8(cpu(), precision), std::nullopt);
}

// One wrong class has 90% of the probability, the target 2%, and 4,094 others share the rest. Only
// those have the second channel, so its gradient is minus their share.
TEST(Int8, KeepsTheGradientOfUnlikelyClasses) {
  constexpr int64_t kClasses = 4096;
  std::vector<float> weights{std::log(0.02F), 0, std::log(0.9F), 0};
  while (weights.size() < 2 * kClasses) weights.insert(weights.end(), {std::log(0.08F / 4094), 1});
  const Variable hidden({DType::f32, {1, 2}});
  assign({{hidden, tensor(std::vector<float>{1, 0}, {1, 2})}});
  const Tensor score = sum(linear_log_prob(hidden, tensor(weights, {kClasses, 2}), iota(1)));
  const Variable gradient(hidden.type());
  Program({{gradient, grad(score, {hidden})[0]}}, {.int8 = std::make_shared<Int8Weights>()},
          KnownValues::recompute)
      .run();
  EXPECT_NEAR(to_vector<double>(gradient)[1], -0.08, 0.02);
}

INSTANTIATE_TEST_SUITE_P(, OpTable, testing::ValuesIn(op_table()),
                         [](const auto& row) { return row.param.name; });

}  // namespace
}  // namespace proa
