// The ops beyond those of the language models: more functions, whole numbers and running sums.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "engine/check/tables.h"
#include "engine/ops/extremes.h"
#include "engine/ops/gather_columns.h"
#include "engine/ops/products.h"
#include "engine/ops/softmax.h"
#include "engine/ops/stepped_slice.h"
#include "proa/ops.h"

namespace proa {
namespace {

using Binary = Tensor (*)(const Operand&, const Operand&);

void add_functions(Table& table) {
  const auto unary = [&](const char* name, Tensor (*op)(const Tensor&), double (*plain)(double),
                         double low, double high) {
    table.push_back({name,
                     {{{157}, low, high}},
                     [op](Args x) { return op(x[0]); },
                     [plain](In x, At i) { return plain(x[0](i[0])); }});
  };
  unary("expm1", expm1, std::expm1, -1e-3, 1e-3);
  unary("log1p", log1p, std::log1p, -1e-3, 1e-3);
  unary("asinh", asinh, std::asinh, -9, 9);
  unary("floor", floor, std::floor, -9, 9);
  table.push_back({"round",
                   {{{157}, -9, 9}, listed(DType::i32, {157}, [](int64_t at) { return at - 78; })},
                   [](Args x) { return round(x[0]) + round(cast(x[1], x[0].dtype()) / 2); },
                   [](In x, At i) { return std::rint(x[0](i[0])) + std::rint(x[1](i[0]) / 2); }});

  const auto binary = [&](const char* name, Binary op, double (*plain)(double, double),
                          double low) {
    table.push_back({name,
                     {{{37}, low, 3}, {{5, 1}, -2, 2}},
                     [op](Args x) { return op(x[0], x[1]); },
                     [plain](In x, At i) { return plain(x[0](i[1]), x[1](i[0], 0)); }});
  };
  binary("pow", pow, std::pow, 0.5);
  binary("atan2", atan2, std::atan2, -3);
  binary("hypot", hypot, std::hypot, -3);
  binary("copysign", copysign, std::copysign, -3);
  binary("floor_divide", floor_divide, [](double x, double y) { return std::floor(x / y); }, -3);
  binary("remainder", remainder, [](double x, double y) { return x - y * std::floor(x / y); }, -3);
}

// The whole number scales a real one, which gives the case a derivative.
void add_whole_numbers(Table& table) {
  const auto binary = [&](const char* name, Binary op, int64_t (*plain)(int64_t, int64_t),
                          int64_t lowest) {
    table.push_back({name,
                     {{{37}, 0.5, 1},
                      listed(DType::i32, {37}, [](int64_t at) { return at * 3 - 50; }),
                      listed(DType::i32, {7, 1}, [=](int64_t at) { return lowest + at; })},
                     [op](Args x) { return x[0] * cast(op(x[1], x[2]), x[0].dtype()) / 64; },
                     [plain](In x, At i) {
                       return x[0](i[1]) *
                              plain(std::llround(x[1](i[1])), std::llround(x[2](i[0], 0))) / 64;
                     }});
  };
  binary("bitwise_and", bitwise_and, [](int64_t x, int64_t y) { return x & y; }, -3);
  binary("bitwise_or", bitwise_or, [](int64_t x, int64_t y) { return x | y; }, -3);
  binary("bitwise_xor", bitwise_xor, [](int64_t x, int64_t y) { return x ^ y; }, -3);
  binary("shift_left", bitwise_left_shift, [](int64_t x, int64_t y) { return x << y; }, 0);
  binary("shift_right", bitwise_right_shift, [](int64_t x, int64_t y) { return x >> y; }, 0);
  binary(
      "floor_divide_integers", floor_divide,
      [](int64_t x, int64_t y) -> int64_t {
        return y == 0 ? 0 : std::llround(std::floor(static_cast<double>(x) / y));
      },
      -3);
}

void add_row_ops(Table& table) {
  static constexpr int64_t kWidth = 53;
  const Input matrix{{3, kWidth}, -3, 3};
  const auto row_of = [](In x, At i) {
    return std::span(x[0].values).subspan(i[0] * kWidth, kWidth);
  };
  for (const bool logarithmic : {false, true}) {
    table.push_back({logarithmic ? "log_softmax" : "softmax",
                     {matrix},
                     [=](Args x) { return softmax(x[0], 1, logarithmic); },
                     [=](In x, At i) {
                       double total = 0;
                       for (const double each : row_of(x, i))
                         total += std::exp(each - x[0](i[0], i[1]));
                       return logarithmic ? -std::log(total) : 1 / total;
                     }});
  }
  table.push_back({"min",
                   {matrix},
                   [](Args x) { return smallest_along(x[0], {1}); },
                   [=](In x, At i) { return std::ranges::min(row_of(x, i)); }});
  table.push_back(
      {"argmax",
       {listed(DType::i32, {3, kWidth}, [](int64_t at) { return at * 7 % 31; }), {{3}}},
       [](Args x) { return x[1] * cast(place_in_rows(x[0], false), x[1].dtype()) / 64; },
       [=](In x, At i) {
         const auto row = row_of(x, i);
         return x[1](i[0]) * (std::ranges::max_element(row) - row.begin()) / 64;
       }});
  const auto product_of = [](std::span<const double> row) {
    return std::accumulate(row.begin(), row.end(), 1.0, std::multiplies());
  };
  table.push_back({"product",
                   {{{3, kWidth}, 0.9, 1.1}},
                   [](Args x) { return product_along(x[0], 1); },
                   [=](In x, At i) { return product_of(row_of(x, i)); }});
  table.push_back({"running_product",
                   {{{3, kWidth}, 0.9, 1.1}},
                   [](Args x) { return running_product(x[0]); },
                   [=](In x, At i) { return product_of(row_of(x, i).first(i[1] + 1)); }});
  table.push_back({"stepped_slice",
                   {matrix},
                   [](Args x) { return stepped_slice(x[0], 1, 50, 41, -1); },
                   [](In x, At i) { return x[0](i[0], 50 - i[1]); }});
  table.push_back(
      {"gather_columns",
       {matrix, listed(DType::i32, {3, 9}, [](int64_t at) { return at * 4 - kWidth; })},
       [](Args x) { return gather_columns(x[0], cast(x[1], DType::i64)); },
       [](In x, At i) { return x[0](i[0], std::llround(x[1](i[0], i[1]) + kWidth) % kWidth); }});
}

}  // namespace

void add_numeric_ops(Table& table) {
  add_functions(table);
  add_whole_numbers(table);
  add_row_ops(table);
  table.push_back({"cumulative_sum",
                   {{{301, 3}}},
                   [](Args x) { return cumulative_sum(x[0], 0); },
                   [](In x, At i) {
                     double total = 0;
                     for (int64_t row = 0; row <= i[0]; ++row) total += x[0](row, i[1]);
                     return total;
                   }});
}

}  // namespace proa
