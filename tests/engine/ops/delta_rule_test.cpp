#include "engine/autodiff/delta_rule.h"

#include <cmath>

#include "engine/autodiff/grad.h"
#include "engine/compiler/evaluate.h"
#include "engine/compiler/program.h"
#include "engine/ops/ops.h"
#include "support/tensors.h"

namespace proa {
namespace {

constexpr int64_t kTokens = 150;
constexpr int64_t kKey = 3;
constexpr int64_t kValue = 5;

// One head. Its keys point much the same way, which is where a triangular solve is hardest.
TEST(DeltaRule, EveryChunkSizeGivesTheRecurrence) {
  const std::vector<double> q = random_values(kTokens * kKey, 1);
  const std::vector<double> k = random_values(kTokens * kKey, 2, 0.5, 0.57);
  const std::vector<double> v = random_values(kTokens * kValue, 3);
  const std::vector<double> log_decay = random_values(kTokens, 4, -0.1, 0);
  const std::vector<double> strength = random_values(kTokens, 5, 0.5, 1);
  const std::vector<double> first_state = random_values(kKey * kValue, 6);
  std::vector<int32_t> positions;
  for (const auto& [begin, end] : {std::pair(9, 79), {0, 1}, {0, 57}, {0, 22}}) {
    for (int32_t position = begin; position < end; ++position) positions.push_back(position);
  }

  std::vector<double> state = first_state;
  std::vector<double> values(kTokens * kValue);
  for (int64_t t = 0; t < kTokens; ++t) {
    for (double& element : state) element *= positions[t] == 0 ? 0 : std::exp(log_decay[t]);
    for (int64_t j = 0; j < kValue; ++j) {
      double error = v[t * kValue + j];
      for (int64_t i = 0; i < kKey; ++i) error -= state[i * kValue + j] * k[t * kKey + i];
      for (int64_t i = 0; i < kKey; ++i) {
        state[i * kValue + j] += strength[t] * k[t * kKey + i] * error;
        values[t * kValue + j] += state[i * kValue + j] * q[t * kKey + i];
      }
    }
  }

  const auto real = [](const std::vector<double>& numbers, const Shape& shape) {
    return cast(tensor(numbers, shape), DType::f32);
  };
  for (const int64_t chunk : {1, 7, 64, 200}) {
    const auto [mixed, last] = gated_delta_rule(
        {real(q, {kTokens, 1, kKey}), real(k, {kTokens, 1, kKey}), real(v, {kTokens, 1, kValue}),
         real(log_decay, {kTokens, 1}), real(strength, {kTokens, 1}), tensor(positions, {kTokens}),
         real(first_state, {1, kKey, kValue})},
        chunk);
    for (const bool decompose : {false, true}) {
      const Updates results{{Variable(mixed.type()), mixed}, {Variable(last.type()), last}};
      Program(results, {.decompose = decompose}, KnownValues::recompute).run();
      EXPECT_TRUE(all_close(to_vector<double>(results[0].target), values, 1e-5)) << chunk;
      EXPECT_TRUE(all_close(to_vector<double>(results[1].target), state, 1e-5)) << chunk;
    }
  }
}

// One head over a long row, and the gradient of a sum of its values for each of q, k, v, the decay
// and the strength.
struct LongRow {
  LongRow(DType dtype, double log_decay) {
    constexpr int64_t kLength = 1024;
    const auto operand = [&](const Shape& shape, double low, double high) {
      const Variable variable({dtype, shape});
      const auto numbers = random_values(element_count(shape), operands.size(), low, high);
      assign({{variable, cast(tensor(numbers, shape), dtype)}});
      operands.push_back(variable);
      return variable;
    };
    const Shape shape{kLength, 1, 32};
    const DeltaRuleInputs inputs{
        operand(shape, -1, 1),       operand(shape, -0.3, 0.3),
        operand(shape, -1, 1),       operand({kLength, 1}, log_decay * 1.2, log_decay),
        operand({kLength, 1}, 0, 1), iota(kLength),
        zeros({dtype, {1, 32, 32}})};
    values = gated_delta_rule(inputs).values;
    gradients = grad(sum(values * values), operands);
  }

  Tensors operands, gradients;
  Tensor values;
};

// The kernel finds the decay's gradient as a running sum, whose terms cancel.
TEST(DeltaRule, GradientsStayAccurateForAnyDecay) {
  for (const double log_decay : {-1e-3, -0.3, -12.0}) {
    const LongRow expected(DType::f64, log_decay);
    const LongRow actual(DType::f32, log_decay);
    evaluate(expected.gradients);
    evaluate(actual.gradients);
    for (size_t i = 0; i < expected.gradients.size(); ++i) {
      EXPECT_TRUE(all_close(to_vector<double>(actual.gradients[i]),
                            to_vector<double>(expected.gradients[i]), 1e-5))
          << log_decay << ", operand " << i;
    }
  }
}

TEST(DeltaRule, ItsDecompositionsShareTheForwardPass) {
  const LongRow row(DType::f32, -0.1);
  const auto flops = [&](const Tensors& results) {
    Updates updates;
    for (const Tensor& result : results) updates.push_back({Variable(result.type()), result});
    return Program(updates, {.decompose = true}, KnownValues::recompute).cost().flops;
  };
  EXPECT_LE(flops(row.gradients), 3 * flops({row.values}));
}

}  // namespace
}  // namespace proa
