// Every op, on shapes that divide neither into vectors nor into tiles.
#include "engine/check/op_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "engine/check/tables.h"
#include "engine/ops/adamw.h"
#include "engine/ops/attention_dropout.h"
#include "engine/ops/ops.h"

namespace proa {
namespace {

Input integers(Shape shape, std::vector<double> values) {
  return {.shape = std::move(shape), .dtype = DType::i32, .values = std::move(values)};
}

double total(int64_t count, const std::function<double(int64_t)>& term) {
  double result = 0;
  for (int64_t i = 0; i < count; ++i) result += term(i);
  return result;
}

void add_elementwise(Table& table) {
  const auto unary = [&](const char* name, Tensor (*op)(const Tensor&), double (*plain)(double),
                         double low, double high) {
    table.push_back({name,
                     {{{7, 151}, low, high}},
                     [op](Args x) { return op(x[0]); },
                     [plain](In x, At i) { return plain(x[0](i[0], i[1])); }});
  };
  unary("copy", copy, [](double x) { return x; }, -1, 1);
  unary("negative", operator-, [](double x) { return -x; }, -1, 1);
  unary("exp", exp, std::exp, -3, 3);
  unary("log", log, std::log, 0.1, 9);
  unary("sqrt", sqrt, std::sqrt, 0.1, 9);
  unary("tanh", tanh, std::tanh, -4, 4);
  unary("sigmoid", sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, -9, 9);
  unary("erf", erf, std::erf, -3, 3);
  unary("sin", sin, std::sin, -4, 4);
  unary("cos", cos, std::cos, -4, 4);

  using BinaryOp = Tensor (*)(const Operand&, const Operand&);
  const auto binary = [&](const char* name, BinaryOp op, double (*plain)(double, double)) {
    table.push_back({name,
                     {{{3, 1, 37}, 0.5, 2}, {{19, 1}, 0.5, 2}},
                     [op](Args x) { return op(x[0], x[1]); },
                     [plain](In x, At i) { return plain(x[0](i[0], 0, i[2]), x[1](i[1], 0)); }});
  };
  binary("add", operator+, [](double x, double y) { return x + y; });
  binary("subtract", operator-, [](double x, double y) { return x - y; });
  binary("multiply", operator*, [](double x, double y) { return x * y; });
  binary("divide", operator/, [](double x, double y) { return x / y; });
  binary("maximum", maximum, std::fmax);
  binary("minimum", minimum, std::fmin);
  binary(
      "where_less", [](const Operand& x, const Operand& y) { return where(less(x, y), x * y, 3); },
      [](double x, double y) { return x < y ? x * y : 3; });

  table.push_back({"equal_iota",
                   {{{5}}, integers({5}, {0, 3, 2, 1, 4})},
                   [](Args x) { return where(equal(x[1], iota(5)), x[0], 0); },
                   [](In x, At i) { return x[1](i[0]) == i[0] ? x[0](i[0]) : 0; }});
  for (const DType half : {DType::bf16, DType::f16}) {
    table.push_back({fmt::format("cast_{}", name_of(half)),
                     {{{77}}, {{77}, -1, 1, half}},
                     [](Args x) { return x[0] * x[1]; },
                     [](In x, At i) { return x[0](i[0]) * x[1](i[0]); }});
  }
}

void add_movement(Table& table) {
  const Input cube{{3, 5, 7}};
  table.push_back({"reshape",
                   {cube},
                   [](Args x) { return reshape(x[0], {-1, 7}); },
                   [](In x, At i) { return x[0](i[0] / 5, i[0] % 5, i[1]); }});
  table.push_back({"permute",
                   {cube},
                   [](Args x) { return permute(x[0], {2, 0, 1}); },
                   [](In x, At i) { return x[0](i[1], i[2], i[0]); }});
  table.push_back({"slice",
                   {cube},
                   [](Args x) { return slice(x[0], 1, 1, 4); },
                   [](In x, At i) { return x[0](i[0], i[1] + 1, i[2]); }});
  table.push_back({"broadcast",
                   {{{5, 1}}},
                   [](Args x) { return broadcast_to(x[0], {3, 5, 1301}); },
                   [](In x, At i) { return x[0](i[1], 0); }});
  table.push_back(
      {"concat",
       {cube, {{3, 2, 7}}},
       [](Args x) { return concat(x, 1); },
       [](In x, At i) { return i[1] < 5 ? x[0](i[0], i[1], i[2]) : x[1](i[0], i[1] - 5, i[2]); }});

  const Input repeated = integers({4}, {2, 0, 2, 5});
  table.push_back({"gather",
                   {{{6, 19}}, repeated},
                   [](Args x) { return gather(x[0], x[1]); },
                   [](In x, At i) { return x[0](x[1](i[0]), i[1]); }});
  table.push_back({"scatter_add",
                   {{{4, 19}}, repeated, {{6, 19}}},
                   [](Args x) { return x[2] + scatter_add(x[0], x[1], 6); },
                   [](In x, At i) {
                     return x[2](i[0], i[1]) + total(4, [&](int64_t r) {
                              return x[1](r) == i[0] ? x[0](r, i[1]) : 0;
                            });
                   }});
  table.push_back({"scatter",
                   {{{6, 19}}, integers({2}, {4, 1}), {{2, 19}}},
                   [](Args x) { return scatter(x[0], x[1], x[2]); },
                   [](In x, At i) {
                     return i[0] == 4 || i[0] == 1 ? x[2](i[0] == 1, i[1]) : x[0](i[0], i[1]);
                   }});
}

void add_reductions(Table& table) {
  table.push_back(
      {"sum_rows",
       {{{37, 1301}}},
       [](Args x) { return sum(x[0], {1}); },
       [](In x, At i) { return total(1301, [&](int64_t k) { return x[0](i[0], k); }); }});
  table.push_back({"sum_of_squares",
                   {{{37, 1301}}},
                   [](Args x) { return sum(x[0] * x[0], {1}); },
                   [](In x, At i) {
                     return total(1301, [&](int64_t k) { return std::pow(x[0](i[0], k), 2); });
                   }});
  table.push_back(
      {"mean_middle",
       {{{3, 11, 301}}},
       [](Args x) { return mean(x[0], {1}); },
       [](In x, At i) { return total(11, [&](int64_t k) { return x[0](i[0], k, i[1]); }) / 11; }});
  table.push_back(
      {"max",
       {{{3, 19}}},
       [](Args x) { return max(x[0], {0}); },
       [](In x, At i) { return std::max({x[0](0, i[0]), x[0](1, i[0]), x[0](2, i[0])}); }});
}

void add_product(Table& table, int64_t m, int64_t k, int64_t n, bool flip_a, bool flip_b,
                 DType a_type, DType b_type) {
  table.push_back({fmt::format("matmul_{}x{}x{}_{}{}_{}_{}", m, k, n, flip_a ? 'T' : 'N',
                               flip_b ? 'T' : 'N', name_of(a_type), name_of(b_type)),
                   {{flip_a ? Shape{k, m} : Shape{m, k}, -1, 1, a_type},
                    {flip_b ? Shape{n, k} : Shape{k, n}, -1, 1, b_type}},
                   [=](Args x) {
                     return matmul(flip_a ? transpose(x[0]) : x[0],
                                   flip_b ? transpose(x[1]) : x[1]);
                   },
                   [=](In x, At i) {
                     return total(k, [&](int64_t j) {
                       return (flip_a ? x[0](j, i[0]) : x[0](i[0], j)) *
                              (flip_b ? x[1](i[1], j) : x[1](j, i[1]));
                     });
                   }});
}

void add_products(Table& table) {
  using enum DType;
  for (const bool flip_a : {false, true}) {
    for (const bool flip_b : {false, true}) {
      add_product(table, 101, 67, 211, flip_a, flip_b, f32, f32);  // Shared among threads.
      add_product(table, 7, 1301, 5, flip_a, flip_b, f32, f32);    // Several blocks deep.
      for (const DType half : {bf16, f16}) {
        add_product(table, 1, 53, 35, flip_a, flip_b, f32, half);
        add_product(table, 19, 53, 35, flip_a, flip_b, f32, half);
        add_product(table, 19, 53, 35, flip_a, flip_b, half, f32);
      }
    }
  }
  add_product(table, 3, 611, 1001, false, true, f32, f32);  // Several blocks wide.
  table.push_back(
      {"matmul_batched",
       {{{3, 1, 5, 7}}, {{2, 7, 9}}},
       [](Args x) { return matmul(x[0], x[1]); },
       [](In x, At i) {
         return total(7, [&](int64_t j) { return x[0](i[0], 0, i[2], j) * x[1](i[1], j, i[3]); });
       }});
  for (const int64_t rows : {1, 53}) {
    table.push_back({fmt::format("matmul_joined_with_bias_{}", rows),
                     {{{rows, 701}}, {{71, 701}}, {{rows, 3}}, {{71, 3}}, {{71}}},
                     [](Args x) { return linear(x[0], x[1]) + linear(x[2], x[3]) + x[4]; },
                     [](In x, At i) {
                       return total(701, [&](int64_t j) { return x[0](i[0], j) * x[1](i[1], j); }) +
                              total(3, [&](int64_t j) { return x[2](i[0], j) * x[3](i[1], j); }) +
                              x[4](i[1]);
                     }});
  }
}

void add_norms(Table& table) {
  for (const bool centered : {false, true}) {
    table.push_back(
        {centered ? "layer_norm" : "rms_norm",
         {{{701, 51}, -1, 2}, {{51}}},
         [=](Args x) { return x[0] + (centered ? layer_norm : rms_norm)(x[0], x[1], 0.01); },
         [=](In x, At i) {
           const double mean =
               centered ? total(51, [&](int64_t k) { return x[0](i[0], k); }) / 51 : 0;
           const double square =
               total(51, [&](int64_t k) { return std::pow(x[0](i[0], k) - mean, 2); }) / 51;
           return x[0](i[0], i[1]) +
                  (x[0](i[0], i[1]) - mean) / std::sqrt(square + 0.01) * x[1](i[1]);
         }});
  }
  table.push_back({"rope",
                   {{{5, 3, 38}}, {{5, 19}}, {{5, 19}}},
                   [](Args x) { return rope(x[0], x[1], x[2]); },
                   [](In x, At i) {
                     const double other =
                         i[2] < 19 ? -x[0](i[0], i[1], i[2] + 19) : x[0](i[0], i[1], i[2] - 19);
                     return x[0](i[0], i[1], i[2]) * x[1](i[0], i[2] % 19) +
                            other * x[2](i[0], i[2] % 19);
                   }});
}

void add_attention(Table& table, const char* name, int64_t queries, int64_t keys,
                   Visibility (*seen_by)(int32_t key), int64_t reach = 0, bool with_sink = false,
                   double cap = 0) {
  Input mask = integers({keys, 4}, {});
  for (int32_t key = 0; key < keys; ++key) {
    for (const int32_t bound : std::bit_cast<std::array<int32_t, 4>>(seen_by(key)))
      mask.values.push_back(bound);
  }
  table.push_back({name,
                   {{{queries, 4, 5}, -2, 2}, {{keys, 2, 5}, -2, 2}, {{keys, 2, 17}}, mask},
                   [=](Args x) {
                     const auto [result, log_sum] = attention_with_log_sum(
                         x[0], x[1], x[2], x[3], 0.7, {.reach = reach}, {}, cap);
                     return with_sink ? result * expand_dims(sigmoid(transpose(log_sum)), 2)
                                      : result;
                   },
                   [=](In x, At i) {
                     double weights = with_sink ? 1 : 0;
                     double mixed = 0;
                     for (int32_t key = 0; key < keys; ++key) {
                       const auto [a, b, c, d] = seen_by(key);
                       if ((i[0] < a || i[0] >= b) && (i[0] < c || i[0] >= d)) continue;
                       double score = 0;
                       for (int k = 0; k < 5; ++k)
                         score += x[0](i[0], i[1], k) * x[1](key, i[1] / 2, k);
                       const double weight = std::exp(capped(0.7 * score, cap));
                       weights += weight;
                       mixed += weight * x[2](key, i[1] / 2, i[2]);
                     }
                     return weights == 0 ? 0 : mixed / weights;
                   },
                   false});
}

void add_attention_with_dropout(Table& table) {
  constexpr int32_t kTokens = 71;
  constexpr double kRate = 0.3;
  Input seeds = integers({kTokens, 2}, {});
  for (int i = 0; i < 2 * kTokens; ++i)
    seeds.values.push_back(static_cast<int32_t>(random_bits(0, i)));
  table.push_back(
      {"attention_with_dropout",
       {{{kTokens, 2, 5}, -2, 2}, {{kTokens, 1, 5}, -2, 2}, {{kTokens, 1, 6}}, seeds},
       [=](Args x) {
         const Tensor keys = expand_dims(iota(kTokens), 1);
         const Tensor causal = concat({keys, keys + kTokens, keys * 0, keys * 0}, 1);
         return attention_with_log_sum(x[0], x[1], x[2], causal, 0.7, {},
                                       {kRate, x[3], iota(kTokens)})
             .result;
       },
       [](In x, At i) {
         const auto weight = [&](int64_t key) {
           return std::exp(
               0.7 * total(5, [&](int64_t k) { return x[0](i[0], i[1], k) * x[1](key, 0, k); }));
         };
         const auto kept = [&](int64_t key) {
           uint32_t hash = static_cast<int32_t>(x[3](i[0], i[1])) + key * kDropoutFactors[0];
           for (const int factor : {1, 2}) hash = (hash ^ hash >> 16) * kDropoutFactors[factor];
           return hash < kRate * 0x1p32 ? 0 : weight(key) * x[2](key, 0, i[2]) / (1 - kRate);
         };
         return total(i[0] + 1, kept) / total(i[0] + 1, weight);
       },
       false});
}

void add_attentions(Table& table) {
  add_attention_with_dropout(table);
  add_attention(table, "attention_causal", 133, 133,
                [](int32_t key) { return Visibility{key, 133}; });
  add_attention(table, "attention_windowed", 133, 133,
                [](int32_t key) { return Visibility{key, key + 21}; });
  add_attention(table, "attention_packed_and_padded", 144, 144, [](int32_t key) {
    return key < 131 ? Visibility{key, key < 1 ? 1 : key < 70 ? 70 : 131} : Visibility();
  });
  add_attention(
      table, "attention_windowed_within_reach", 133, 133,
      [](int32_t key) { return Visibility{key, key + 33}; }, 33);
  add_attention(
      table, "attention_packed_within_reach", 144, 144,
      [](int32_t key) {
        return key < 131 ? Visibility{key, key < 31 ? 31 : key < 97 ? 97 : 131} : Visibility();
      },
      66);
  add_attention(
      table, "attention_with_sink", 37, 37, [](int32_t key) { return Visibility{key, 37}; }, 37,
      true);
  add_attention(
      table, "attention_with_soft_cap", 70, 70,
      [](int32_t key) { return Visibility{key, std::min(key + 50, 70)}; }, 50, true, 1.5);
  add_attention(table, "attention_two_runs", 133, 133, [](int32_t key) {
    return key < 30   ? Visibility{key, 50, 90, 133}
           : key < 90 ? Visibility{0, 0, key, 90}
                      : Visibility{key, 133};
  });
  add_attention(table, "attention_cached", 3, 128,
                [](int32_t key) { return Visibility{key - 99, 3}; });
}

void add_log_prob(Table& table, const char* name, DType weight_type, std::vector<double> targets,
                  double cap = 0) {
  const auto tokens = std::ssize(targets);
  table.push_back(
      {name,
       {{{tokens, 19}}, {{83, 19}, -1, 1, weight_type}, integers({tokens}, std::move(targets))},
       [=](Args x) { return linear_log_prob(x[0], x[1], x[2], 0, cap); },
       [=](In x, At i) {
         const auto logit = [&](auto row) {
           return capped(total(19, [&](int64_t k) { return x[0](i[0], k) * x[1](row, k); }), cap);
         };
         if (x[2](i[0]) < 0) return 0.0;
         return logit(x[2](i[0])) -
                std::log(total(83, [&](int64_t row) { return std::exp(logit(row)); }));
       }});
}

void add_adamw(Table& table) {
  table.push_back({"adamw",
                   {{{37}},
                    {{37}},
                    {{37}},
                    {{37}, 0.1, 1},
                    {{}, 0.1, 1},
                    {{}, 0.1, 1},
                    {{}, 0.1, 1},
                    {{}, 0.1, 1}},
                   [](Args x) {
                     const AdamState next = adamw({x[0], x[2], x[3]}, x[1],
                                                  {x[4], x[5], x[6], x[7]}, {0.8, 0.9, 0.01, 0.3});
                     return reshape(concat({next.weight, next.mean, next.variance}, 0), {3, 37});
                   },
                   [](In x, At i) {
                     const double gradient = x[1](i[1]) * x[5]();
                     const double mean = 0.8 * x[2](i[1]) + 0.2 * gradient;
                     const double variance = 0.9 * x[3](i[1]) + 0.1 * gradient * gradient;
                     const double step =
                         mean / x[6]() / (std::sqrt(variance / x[7]()) + 0.01) + 0.3 * x[0](i[1]);
                     return std::array{x[0](i[1]) - x[4]() * step, mean, variance}[i[0]];
                   }});
}

}  // namespace

Input listed(DType dtype, Shape shape, const std::function<int64_t(int64_t)>& value) {
  Input input{.shape = std::move(shape), .dtype = dtype};
  for (int64_t i = 0; i < element_count(input.shape); ++i) input.values.push_back(value(i));
  return input;
}

Inputs with_values(Inputs inputs) {
  for (size_t seed = 0; seed < inputs.size(); ++seed) {
    Input& input = inputs[seed];
    for (auto i = std::ssize(input.values); i < element_count(input.shape); ++i) {
      const double value =
          static_cast<float>(input.low + (input.high - input.low) * random_unit(seed, i));
      input.values.push_back(input.dtype == DType::f32 ? value : std::round(value * 128) / 128);
    }
  }
  return inputs;
}

std::vector<OpCase> op_table() {
  Table table;
  for (const auto add : {add_elementwise, add_movement, add_reductions, add_products, add_norms,
                         add_attentions, add_adamw, add_numeric_ops, add_window_ops,
                         add_routing_ops, add_generation_ops, add_composite_ops}) {
    add(table);
  }
  add_log_prob(table, "log_prob", DType::f32, {3, -100, 82, 0, -100, 3, 41});
  add_log_prob(table, "log_prob_bfloat16", DType::bf16, {-100, 5, 7});
  add_log_prob(table, "log_prob_with_soft_cap", DType::f32, {3, -100, 82, 0}, 1.5);
  add_log_prob(table, "log_prob_unlabelled", DType::f32, {-100, -100});
  return table;
}

}  // namespace proa
