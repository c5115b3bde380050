// The composite ops that the CPU has kernels for, where other devices run their decompositions.
#include <cmath>

#include "core/random.h"
#include "engine/autodiff/delta_rule.h"
#include "engine/check/tables.h"
#include "engine/ops/causal_convolution.h"
#include "engine/ops/dropout.h"
#include "engine/ops/newton_schulz.h"
#include "engine/ops/ops.h"

namespace proa {
namespace {

// The sizes pass those of the CPU's blocks.
void add_dropouts(Table& table) {
  constexpr double kRate = 0.75;  // Its gain rounds nothing.
  const auto operands = [](int64_t rows, int64_t columns) {
    const auto keys = [](Shape shape, uint64_t seed) {
      return listed(DType::i32, std::move(shape),
                    [seed](int64_t at) { return static_cast<int32_t>(random_bits(seed, at)); });
    };
    return Inputs{keys({rows, 1}, 1), keys({rows, 1}, 2), keys({columns}, 3), {{rows, columns}}};
  };
  const auto mask = [](Args x) { return DropoutMask{kRate, x[0], x[1], x[2]}; };
  // Each row adds x itself, so that the kernels get addends.
  const auto expected = [](In x, int64_t row, int64_t column) {
    const auto whole = [](double value) { return static_cast<int64_t>(value); };
    const auto hash =
        static_cast<int32_t>(whole(x[0](row, 0)) * whole(x[2](column)) + whole(x[1](row, 0)));
    return x[3](row, column) * (hash * 0x1p-32 + 0.5 < kRate ? 1 : 1 + 1 / (1 - kRate));
  };
  table.push_back({"dropout", operands(53, 339),
                   [=](Args x) { return x[3] + dropout(x[3], mask(x)); },
                   [=](In x, At i) { return expected(x, i[0], i[1]); }});
  Inputs with_weight = operands(197, 531);
  with_weight.push_back({{7, 531}, -0.1, 0.1});
  table.push_back({"dropout_linear", with_weight,
                   [=](Args x) {
                     const Tensor thin = dropout_linear(x[3], mask(x), x[4]);
                     return thin + linear(x[3], x[4]);
                   },
                   [=](In x, At i) {
                     double sum = 0;
                     for (int64_t k = 0; k < 531; ++k) sum += expected(x, i[0], k) * x[4](i[1], k);
                     return sum;
                   },
                   false});
}

void add_causal_convolution(Table& table, const char* name, int64_t earlier) {
  table.push_back({name,
                   {{{2, earlier + 9, 19}},
                    {{4, 19}},
                    listed(DType::i32, {2, 9}, [](int64_t at) { return (at + 2) % 7; })},
                   [](Args x) { return causal_convolution(x[0], x[1], x[2]); },
                   [=](In x, At i) {
                     double sum = 0;
                     for (int lag = 0; lag < 4 && lag <= x[2](i[0], i[1]) && lag <= earlier + i[1];
                          ++lag)
                       sum += x[1](3 - lag, i[2]) * x[0](i[0], earlier + i[1] - lag, i[2]);
                     return sum;
                   }});
}

// The result has each token's values, and then the last state's rows. A row starts at token 13.
void add_delta_rule(Table& table) {
  constexpr int64_t kTokens = 21;
  constexpr int64_t kKeys = 37;
  constexpr int64_t kValues = 35;
  table.push_back(
      {"delta_rule",
       {{{kTokens, 2, kKeys}},
        {{kTokens, 2, kKeys}, -0.25, 0.25},
        {{kTokens, 2, kValues}},
        {{kTokens, 2}, -0.5, 0},
        {{kTokens, 2}, 0, 1},
        listed(DType::i32, {kTokens}, [](int64_t t) { return t < 13 ? t + 4 : t - 13; }),
        {{2, kKeys, kValues}}},
       [](Args x) {
         const auto [values, state] =
             gated_delta_rule({x[0], x[1], x[2], x[3], x[4], x[5], x[6]}, 8);
         return concat({values, permute(state, {1, 0, 2})}, 0);
       },
       [](In x, At i) {
         const int64_t head = i[1];
         std::array<double, kKeys> state{};
         for (int64_t k = 0; k < kKeys; ++k) state[k] = x[6](head, k, i[2]);
         for (int64_t t = 0; t < kTokens; ++t) {
           for (double& each : state) each *= x[5](t) == 0 ? 0 : std::exp(x[3](t, head));
           double error = x[2](t, head, i[2]);
           for (int64_t k = 0; k < kKeys; ++k) error -= state[k] * x[1](t, head, k);
           double value = 0;
           for (int64_t k = 0; k < kKeys; ++k) {
             state[k] += x[4](t, head) * x[1](t, head, k) * error;
             value += state[k] * x[0](t, head, k);
           }
           if (t == i[0]) return value;
         }
         return state[i[0] - kTokens];
       },
       false});
}

// With a single row, the iteration only scales it.
void add_newton_schulz(Table& table) {
  const NewtonSchulzSteps steps{{0.9, -0.3, 0.1}, {1.5, -0.5, 0.2}};
  table.push_back({"newton_schulz",
                   {{{3, 1, 19}}},
                   [=](Args x) { return newton_schulz(x[0], steps); },
                   [=](In x, At i) {
                     double square = 0;
                     for (int k = 0; k < 19; ++k) square += std::pow(x[0](i[0], 0, k), 2);
                     double s = 1;
                     for (const auto& [a, b, c] : steps) s *= a + b * s * s + c * std::pow(s, 4);
                     return x[0](i[0], 0, i[2]) * s / std::sqrt(square);
                   },
                   false});
}

}  // namespace

void add_composite_ops(Table& table) {
  add_dropouts(table);
  add_causal_convolution(table, "causal_convolution", 0);
  add_causal_convolution(table, "causal_convolution_continued", 3);
  add_delta_rule(table);
  add_newton_schulz(table);
}

}  // namespace proa
