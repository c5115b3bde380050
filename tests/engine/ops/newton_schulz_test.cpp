#include "engine/ops/newton_schulz.h"

#include <numbers>

#include "engine/compiler/program.h"
#include "engine/device/cpu/cpu.h"
#include "support/tensors.h"

namespace proa {
namespace {

using Steps = NewtonSchulzSteps;

// A matrix with these singular values, whose singular vectors are those of the cosine transform.
Tensor with_singular_values(const std::vector<double>& values, int64_t rows, int64_t columns) {
  const int64_t rank = std::ssize(values);
  const auto vectors = [rank](int64_t size) {
    const Tensor angles = expand_dims(iota(size, DType::f64) + 0.5, 1) *
                          (iota(rank, DType::f64) + 0.5) * (std::numbers::pi / size);
    return cos(angles) * std::sqrt(2.0 / size);
  };
  return expand_dims(linear(vectors(rows) * tensor(values, {rank}), vectors(columns)), 0);
}

// The error, as a share of the norm, for singular values that fall as a power of their index.
double relative_error(int64_t rows, int64_t columns, double power, const Steps& steps,
                      const CompileOptions& options) {
  std::vector<double> values(std::min(rows, columns));
  double square = 0;
  for (size_t i = 0; i < values.size(); ++i)
    square += std::pow(values[i] = 3 * std::pow(i + 1, -power), 2);
  const Variable x({DType::f32, {1, rows, columns}});
  assign({{x, cast(with_singular_values(values, rows, columns), DType::f32)}});
  for (double& s : values) {
    s /= std::sqrt(square);
    for (const auto& [a, b, c] : steps) s *= a + b * s * s + c * std::pow(s, 4);
  }
  Program({{x, newton_schulz(x, steps)}}, options, KnownValues::recompute).run();
  const Tensor expected = with_singular_values(values, rows, columns);
  const Tensor error = cast(x, DType::f64) - expected;
  return std::sqrt(item(sum(error * error)) / item(sum(expected * expected)));
}

// Steep spectra, as gradients have, are where iterating on the Gram matrix loses most.
TEST(NewtonSchulz, MapsEachSingularValue) {
  const Steps steep{{8.2051, -22.9019, 16.4607}, {4.0664, -2.8612, 0.5184},
                    {3.9096, -2.8234, 0.525},    {3.2856, -2.4153, 0.4853},
                    {2.2779, -1.6198, 0.3985},   {1.8726, -1.2307, 0.3585}};
  const Steps simple(5, {3.4445, -4.7750, 2.0315});
  for (const std::string& name : instruction_sets()) {
    use_instruction_set(name);
    for (const auto& [rows, columns] : {std::pair(71, 500), {500, 71}, {130, 130}, {8, 33}}) {
      for (const double power : {0.0, 1.0, 3.0}) {
        for (const Steps& steps : {steep, simple, Steps(1, simple[0])}) {
          EXPECT_LT(relative_error(rows, columns, power, steps, {}), 1e-4)
              << name << ", " << rows << " x " << columns << ", " << power << ", " << steps.size();
        }
      }
    }
  }
  use_instruction_set(instruction_sets()[0]);
  EXPECT_LT(relative_error(71, 150, 1, simple, {.decompose = true}), 1e-4);
  EXPECT_LT(relative_error(71, 150, 0.5, simple, {.precision = DType::bf16}), 0x1p-5);
}

TEST(NewtonSchulz, ZerosStayZeros) {
  const Steps steps{{3.4445, -4.775, 2.0315}};
  EXPECT_EQ(to_vector<float>(newton_schulz(Variable({DType::f32, {5, 2, 3}}), steps)),
            std::vector<float>(30));
}

}  // namespace
}  // namespace proa
