// The ops of generation.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/check/tables.h"
#include "engine/ops/ops.h"
#include "engine/ops/paged.h"
#include "engine/ops/sample.h"

namespace proa {
namespace {

// There are two batch slots of three new tokens, over pages of 8 rows in any order. The second has
// padding.
void add_paged_attention(Table& table, DType dtype, int64_t size, int64_t window, double cap = 0) {
  const bool is_quantized = dtype == DType::u8;
  const Shape pool{96, 2, size};
  const auto rows = [&](int64_t factor) {
    return is_quantized ? listed(dtype, pool, [=](int64_t i) { return i * factor % 255; })
                        : Input{pool, -1, 1, dtype};
  };
  const auto apply = [=](Args x) {
    const Tensor scales = is_quantized ? cast(x[6], DType::f32) / 256 : Tensor();
    const auto [result, log_sum] = paged_attention(x[0], {x[1], scales}, {x[2], scales},
                                                   {x[3], x[4], x[5]}, 8, 0.4, window, cap);
    return result + expand_dims(transpose(maximum(log_sum, -4)), 2);
  };
  const auto reference = [=](In x, At i) {
    const int64_t slot = i[0] / 3;
    if (i[0] % 3 >= x[5](slot)) return -4.0;
    const auto last = static_cast<int64_t>(x[4](slot)) + i[0] % 3;
    double weights = 0;
    double mixed = 0;
    for (int64_t key = window > 0 ? std::max<int64_t>(last + 1 - window, 0) : 0; key <= last;
         ++key) {
      const int64_t row = static_cast<int64_t>(x[3](slot, key / 8)) * 8 + key % 8;
      const auto read = [&](size_t input, int64_t channel) {
        const double stored = x[input](row, i[1] / 2, channel);
        return is_quantized ? (stored - 128) * x[6](row, i[1] / 2, 0) / 256 : stored;
      };
      double score = 0;
      for (int64_t k = 0; k < size; ++k) score += 0.4 * x[0](i[0], i[1], k) * read(1, k);
      score = capped(score, cap);
      weights += std::exp(score);
      mixed += std::exp(score) * read(2, i[2]);
    }
    return mixed / weights + std::log(weights);
  };
  table.push_back({fmt::format("paged_attention_{}_{}", name_of(dtype), size),
                   {{{6, 4, size}},
                    rows(37),
                    rows(59),
                    listed(DType::i32, {2, 6}, [](int64_t i) { return i * 5 % 12; }),
                    listed(DType::i32, {2}, [](int64_t i) { return i == 0 ? 39 : 6; }),
                    listed(DType::i32, {2}, [](int64_t i) { return 3 - i; }),
                    listed(DType::u8, {96, 2, 1}, [](int64_t i) { return 1 + i % 2; })},
                   apply,
                   reference,
                   false});
}

// Greedy, plain, each cut alone, and all together. Each has three chances, and scores have ties.
void add_draws(Table& table) {
  constexpr int64_t kTokens = 41;
  const std::vector<double> all{0, 0, 1,     0, 1, 0, 1, 0,      2, 7, 1,    0,
                                1, 0, 0.625, 0, 1, 0, 1, 0.3125, 2, 9, 0.75, 0.5};
  Input settings{.shape = {18, 4}, .dtype = DType::f16};
  for (size_t i = 0; i < 3 * all.size(); ++i) settings.values.push_back(all[i % all.size()]);
  const auto apply = [](Args x) {
    const Tensor chosen = draw_tokens(cast(x[1], DType::f32) / 4, cast(x[2], DType::f32), x[3]);
    return x[0] * cast(chosen, x[0].dtype());
  };
  const auto reference = [](In x, At i) {
    const auto setting = [&](int place) { return x[2](i[0], place); };
    std::vector<int64_t> order(kTokens);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t token) { return -x[1](i[0], token); });
    const int64_t best = order[0];
    if (setting(0) == 0) return x[0](i[0]) * best;
    const auto weight = [&](int64_t token) {
      return std::exp((x[1](i[0], token) - x[1](i[0], best)) / 4 / setting(0));
    };
    const auto keep_share = [&](double share) {
      double rest = 0;
      for (const int64_t token : order) rest += share * weight(token);
      size_t count = 0;
      while (count < order.size() && rest >= 0) rest -= weight(order[count++]);
      order.resize(count);
    };
    if (setting(1) > 0) order.resize(static_cast<size_t>(setting(1)));
    keep_share(setting(2));
    std::erase_if(order, [&](int64_t token) { return weight(token) < setting(3); });
    if (setting(1) == 0 && setting(2) == 1 && setting(3) == 0) std::ranges::sort(order);
    keep_share(std::ldexp(x[3](i[0]), -kChanceBits));
    return x[0](i[0]) * order.back();
  };
  table.push_back({"sample",
                   {{{18}},
                    listed(DType::i32, {18, kTokens}, [](int64_t i) { return i * i % 29 - 20; }),
                    settings,
                    listed(DType::i32, {18}, [](int64_t i) { return 1 + i * 986'000; })},
                   apply,
                   reference});
}

// Each run of the inputs reaches 127, so that rounding them changes nothing. The first row and the
// first output are as large as they can be. The second of the two groups has only the last row.
void add_integer_product(Table& table, QuantFormat quant_format, int64_t rows, int64_t depth,
                         int64_t block) {
  const int64_t per_byte = codes_per_byte(quant_format);
  const auto input = [=](int64_t i) {
    return i < depth || i % kInputRun == 5 ? -127 : i * 53 % 255 - 127;
  };
  const auto code = [=](int64_t i) { return i < depth / per_byte ? 0 : i * 37 % 256; };
  const auto apply = [=](Args x) {
    const Quantized weights{x[1], x[3], quant_format, block, true};
    return x[4] + grouped_matmul(cast(x[0], x[4].dtype()) / 0x1p14, weights, x[2], true);
  };
  const auto reference = [=](In x, At i) {
    const int64_t group = i[0] < rows - 1 ? 0 : 1;
    double total = 0;
    for (int64_t k = 0; k < depth; ++k) {
      const auto byte = static_cast<int>(x[1](group, i[1], k / per_byte));
      const int level = per_byte == 1 ? byte - 128 : (byte >> k % 2 * 4 & 15) - 8;
      total += x[0](i[0], k) * level * x[3](group, i[1], k / block);
    }
    return x[4](i[0], i[1]) + total / 0x1p14;
  };
  table.push_back({fmt::format("integer_product_{}_{}x{}", 8 / per_byte, rows, depth),
                   {listed(DType::i32, {rows, depth}, input),
                    listed(DType::u8, {2, 37, depth / per_byte}, code),
                    listed(DType::i32, {3}, [=](int64_t i) { return i == 0 ? 0 : rows - 2 + i; }),
                    {{2, 37, ceil_div(depth, block)}, 0.5, 2, DType::bf16},
                    {{rows, 37}}},
                   apply,
                   reference,
                   false});
}

}  // namespace

void add_generation_ops(Table& table) {
  add_paged_attention(table, DType::f32, 19, 0);
  add_paged_attention(table, DType::f16, 64, 35);
  add_paged_attention(table, DType::bf16, 32, 0);
  add_paged_attention(table, DType::f32, 32, 21, 0.6);
  add_paged_attention(table, DType::u8, 16, 5);
  add_draws(table);
  for (const int64_t rows : {3, 9}) {
    add_integer_product(table, QuantFormat::whole4, rows, 160, 32);
    add_integer_product(table, QuantFormat::whole4, rows, 64, 64);
    add_integer_product(table, QuantFormat::whole8, rows, 96, 96);
  }
  add_integer_product(table, QuantFormat::whole4, 3, 288, 96);
  add_integer_product(table, QuantFormat::whole8, 3, 160, 64);
}

}  // namespace proa
