#include "engine/device/cpu/gemm.h"

#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <deque>
#include <functional>
#include <random>

#include "engine/device/cpu/cpu.h"
#include "engine/device/cpu/int8_gemm.h"

namespace proa::cpu_kernels {
namespace {

using Random = std::mt19937;

int64_t one_of(Random& random, std::initializer_list<int64_t> choices) {
  return choices.begin()[random() % choices.size()];
}

float from_bf16(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

// A matrix in a random layout, whose values are exact in bfloat16. NaN lies between its rows.
class Operand {
 public:
  Operand(Random& random, int64_t rows, int64_t columns)
      : view_{nullptr, random() % 2 == 0 ? DType::f32 : DType::bf16, 0, random() % 2 == 0} {
    view_.stride = (view_.transposed ? rows : columns) + one_of(random, {0, 0, 1, 6});
    wide_.assign((view_.transposed ? columns : rows) * view_.stride, NAN);
    narrow_.assign(wide_.size(), 0x7FC0);
    std::normal_distribution<float> normal;
    for (int64_t i = 0; i < rows * columns; ++i) set(i / columns, i % columns, normal(random));
  }

  void set(int64_t row, int64_t column, float value) {
    narrow_[at(row, column)] = std::bit_cast<uint32_t>(value) >> 16;
    wide_[at(row, column)] = from_bf16(narrow_[at(row, column)]);
  }

  double operator()(int64_t row, int64_t column) const { return wide_[at(row, column)]; }

  Matrix view() const {
    Matrix matrix = view_;
    matrix.data =
        view_.dtype == DType::f32 ? static_cast<const void*>(wide_.data()) : narrow_.data();
    return matrix;
  }

 private:
  int64_t at(int64_t row, int64_t column) const {
    return view_.transposed ? column * view_.stride + row : row * view_.stride + column;
  }

  Matrix view_;
  std::vector<float> wide_;
  std::vector<uint16_t> narrow_;
};

// A sum of products, with its result by definition.
struct Sum {
  struct Term {
    Operand a, b;
    int64_t depth;
    bool is_int8;
  };

  Term& add(Random& random, int64_t depth, bool is_int8) {
    terms.push_back({{random, rows, depth}, {random, depth, columns}, depth, is_int8});
    return terms.back();
  }

  std::vector<double> expected() const {
    std::vector<double> result(rows * columns);
    for (int64_t i = 0; i < rows * columns; ++i) {
      if (!addend.empty()) result[i] = addend[i % addend.size()];
      for (const auto& [a, b, depth, is_int8] : terms) {
        for (int64_t k = 0; k < depth; ++k) result[i] += a(i / columns, k) * b(k, i % columns);
      }
    }
    return result;
  }

  std::vector<float> actual(DType dtype, bool allow_bf16,
                            const std::function<void(const Gemm&)>& compute = gemm) const {
    std::deque<std::vector<std::byte>> copies;
    std::vector<Product> products;
    for (const auto& [a, b, depth, is_int8] : terms) {
      products.push_back({a.view(), b.view(), depth});
      if (!is_int8) continue;
      std::byte* copy = copies.emplace_back(int8_bytes(depth, columns), std::byte{0x55}).data();
      pack_int8(b.view(), depth, columns, copy);
      products.back().int8 = copy;
    }
    std::vector<float> wide(rows * columns, NAN);
    std::vector<uint16_t> narrow(rows * columns, 0x7FC0);
    const float* start = addend.empty() ? nullptr : addend.data();
    const bool is_whole = addend.size() == wide.size();
    if (is_whole && dtype == DType::f32) start = (wide = addend).data();
    void* out = dtype == DType::f32 ? static_cast<void*>(wide.data()) : narrow.data();
    compute(
        {products, rows, columns, out, columns, start, is_whole ? columns : 0, allow_bf16, dtype});
    if (dtype == DType::bf16) std::ranges::transform(narrow, wide.begin(), from_bf16);
    return wide;
  }

  int64_t rows, columns;
  std::deque<Term> terms;
  std::vector<float> addend;  // Nothing, one row, or all of them.
};

Sum random_sum(Random& random, bool has_int8) {
  const bool is_deep = random() % 4 == 0;
  Sum sum{is_deep ? one_of(random, {3, 11}) : one_of(random, {1, 5, 9, 50, 247}),
          is_deep ? one_of(random, {17, 70}) : one_of(random, {1, 16, 23, 64, 150})};
  if (!is_deep && random() % 20 == 0) sum = {530, 270};
  if (has_int8) sum.rows = std::max(sum.rows, 200 / sum.columns);  // Enough for a mean error.
  const int64_t count = one_of(random, {1, 1, 2, 3});
  const int64_t main = random() % count;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t depth = is_deep && i == main ? one_of(random, {1400, 4096, 4097, 9000})
                                               : one_of(random, {1, 8, 33, 64, 130});
    sum.add(random, depth, has_int8 && (i == main || random() % 2 == 0));
  }
  sum.addend.resize(one_of(random, {0, sum.columns, sum.rows * sum.columns}));
  for (float& value : sum.addend) value = std::normal_distribution<float>()(random);
  return sum;
}

double relative_error(const std::vector<float>& actual, const std::vector<double>& expected) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    size += expected[i] * expected[i];
  }
  return std::sqrt(error / size);
}

class CpuGemm : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { use_instruction_set(GetParam()); }
  void TearDown() override { use_instruction_set(instruction_sets()[0]); }

  Random random{20};  // NOLINT(bugprone-random-generator-seed)
};

// The operands are exact in bfloat16, so only a narrow result is rounded, and only once.
void expect_definition(Random& random, const std::function<void(const Gemm&)>& compute) {
  for (int trial = 0; trial < 40; ++trial) {
    const Sum sum = random_sum(random, false);
    const std::vector<double> expected = sum.expected();
    const DType dtype = trial % 2 == 0 ? DType::f32 : DType::bf16;
    const std::vector<float> actual = sum.actual(dtype, trial % 4 != 0, compute);
    for (size_t i = 0; i < actual.size(); ++i) {
      const double rounding = dtype == DType::bf16 ? std::fabs(expected[i]) / 256 : 0;
      ASSERT_NEAR(actual[i], expected[i], 2e-3 + rounding) << "trial " << trial << " at " << i;
    }
  }
}

TEST_P(CpuGemm, MatchesItsDefinition) {
  expect_definition(random, gemm);
}

// With these sizes and transposed weights, the operands swap their roles.
TEST_P(CpuGemm, ABatchOfRowsMatchesItsDefinition) {
  for (int trial = 0; trial < 24; ++trial) {
    Sum sum{one_of(random, {14, 16, 21, 40, 67}), one_of(random, {134, 192, 301})};
    for (const int64_t depth : {one_of(random, {33, 64, 700}), one_of(random, {1, 16})}) {
      while (!sum.add(random, depth, false).b.view().transposed) sum.terms.pop_back();
    }
    sum.addend.resize(one_of(random, {0, sum.columns, sum.rows * sum.columns}));
    for (float& value : sum.addend) value = std::normal_distribution<float>()(random);
    const std::vector<double> expected = sum.expected();
    const DType dtype = trial % 2 == 0 ? DType::f32 : DType::bf16;
    const std::vector<float> actual = sum.actual(dtype, trial % 4 < 2);
    for (size_t i = 0; i < actual.size(); ++i) {
      const double rounding = dtype == DType::bf16 ? std::fabs(expected[i]) / 256 : 0;
      ASSERT_NEAR(actual[i], expected[i], 2e-3 + rounding) << "trial " << trial << " at " << i;
    }
  }
}

// oneDNN has bfloat16 only with AVX-512. Its calls are the same for float32.
TEST_P(CpuGemm, MatchesItsDefinitionThroughOneDnn) {
  const DType operands = GetParam() == "avx3" ? DType::bf16 : DType::f32;
  expect_definition(random, [&](const Gemm& problem) { onednn_gemm(problem, operands); });
}

// A step of 1/127 of 4 standard deviations is an error of 0.9% in each operand. Without VNNI, x86
// has twice that in the right one.
constexpr double kInt8Error = 0.025;

TEST_P(CpuGemm, Int8ErrsOnlyByItsRounding) {
  for (int trial = 0; trial < 40; ++trial) {
    const Sum sum = random_sum(random, true);
    const std::vector<float> actual = sum.actual(trial % 2 == 0 ? DType::f32 : DType::bf16, false);
    EXPECT_LT(relative_error(actual, sum.expected()), kInt8Error) << "trial " << trial;
  }
}

// Without the rotation, the other elements would have steps of 100 / 127, and so an error of 23%.
TEST_P(CpuGemm, Int8SurvivesAnOutlier) {
  Sum sum{20, 32};
  Sum::Term& term = sum.add(random, 256, true);
  for (int64_t i = 0; i < sum.rows; ++i) term.a.set(i, 7, 100);
  for (int64_t i = 0; i < sum.columns; ++i) term.b.set(7, i, 0);
  EXPECT_LT(relative_error(sum.actual(DType::f32, false), sum.expected()), 0.15);
}

// One element in 64 rotates to codes that are all at their limit, where a short sum would saturate.
TEST_P(CpuGemm, Int8SumsDoNotOverflow) {
  Sum sum{2, 2};
  Sum::Term& term = sum.add(random, 8192, true);
  for (int64_t k = 0; k < term.depth; ++k) {
    for (int64_t i = 0; i < 2; ++i) {
      const float value = k % 64 != 0 ? 0 : i == 0 ? 1 : -1;
      term.a.set(i, k, value);
      term.b.set(k, i, value);
    }
  }
  EXPECT_THAT(sum.actual(DType::f32, false),
              testing::Pointwise(testing::FloatNear(128 * kInt8Error), {128, -128, -128, 128}));
}

TEST_P(CpuGemm, Int8KeepsZerosAndShowsWhatIsNotFinite) {
  Sum sum{4, 3};
  Sum::Term& term = sum.add(random, 100, true);
  for (int64_t k = 0; k < term.depth; ++k) term.a.set(0, k, 0);
  term.a.set(1, 99, NAN);
  term.a.set(2, 5, INFINITY);
  const std::vector<float> actual = sum.actual(DType::f32, false);
  for (int64_t i = 0; i < sum.columns; ++i) {
    EXPECT_EQ(actual[i], 0);
    EXPECT_FALSE(std::isfinite(actual[sum.columns + i]));
    EXPECT_FALSE(std::isfinite(actual[2 * sum.columns + i]));
    EXPECT_TRUE(std::isfinite(actual[3 * sum.columns + i]));
  }
}

INSTANTIATE_TEST_SUITE_P(, CpuGemm, testing::ValuesIn(instruction_sets()),
                         [](const auto& set) { return set.param; });

}  // namespace
}  // namespace proa::cpu_kernels
