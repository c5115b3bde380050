#include "engine/ops/newton_schulz.h"

#include <bit>

#include "engine/ops/checks.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/matmul.h"
#include "engine/ops/movement.h"
#include "engine/ops/reduce.h"

namespace proa {
namespace {

// An attribute's list holds integers, so these are the coefficients' bits.
constexpr AttributeKey<Shape> kCoefficients{"coefficients"};

Types newton_schulz_type(const Types& inputs, const Attributes& attributes) {
  require_real("newton_schulz", "x", inputs[0], 3, 3);
  if (attributes[kCoefficients].empty()) throw InputError("newton_schulz: there are no steps");
  return {inputs[0]};
}

// The products are square in the shorter side.
Tensors newton_schulz_decomposition(const Tensors& inputs, const Attributes& attributes) {
  const bool is_tall = inputs[0].extent(1) > inputs[0].extent(2);
  Tensor x = is_tall ? transpose(inputs[0]) : inputs[0];
  x = x / reshape(maximum(sqrt(sum(x * x, {1, 2})), kSmallestFrobeniusNorm), {-1, 1, 1});
  for (const auto& [a, b, c] : newton_schulz_steps(attributes)) {
    const Tensor gram = linear(x, x);
    x = x * a + matmul(gram * b + matmul(gram, gram) * c, x);
  }
  return {is_tall ? transpose(x) : x};
}

// Counts the decomposition's arithmetic, which is the most that a kernel needs.
double newton_schulz_flops(const Types& inputs, const Attributes& attributes) {
  const Shape& shape = inputs[0].shape;
  const double side = std::min(shape[1], shape[2]);
  return std::ssize(newton_schulz_steps(attributes)) * side *
         (4.0 * inputs[0].elements() + 2 * shape[0] * side * side);
}

}  // namespace

const Op op::newton_schulz{.name = "newton_schulz",
                           .infer = newton_schulz_type,
                           .decompose = newton_schulz_decomposition,
                           .is_composite = true,
                           .flops = newton_schulz_flops};

Tensor newton_schulz(const Tensor& x, const NewtonSchulzSteps& steps) {
  Shape bits;
  for (const auto& step : steps) {
    for (const double coefficient : step) bits.push_back(std::bit_cast<int64_t>(coefficient));
  }
  return emit(op::newton_schulz, {x}, {kCoefficients(bits)})[0];
}

NewtonSchulzSteps newton_schulz_steps(const Attributes& attributes) {
  const Shape& bits = attributes[kCoefficients];
  NewtonSchulzSteps steps(bits.size() / 3);
  for (size_t i = 0; i < bits.size(); ++i) steps[i / 3][i % 3] = std::bit_cast<double>(bits[i]);
  return steps;
}

}  // namespace proa
