#include "engine/check/compare.h"

#include <algorithm>
#include <cmath>

#include "engine/autodiff/grad.h"
#include "engine/compiler/evaluate.h"
#include "engine/compiler/program.h"
#include "engine/ops/ops.h"

namespace proa {
namespace {

// A variable, which no pass folds.
Variable variable_of(const Input& input) {
  Variable variable({input.dtype, input.shape});
  assign({{variable, cast(tensor(input.values, input.shape), input.dtype)}});
  return variable;
}

// The result, then the gradient of each float32 operand.
Tensors results_of(const OpCase& op_case) {
  const LazyScope lazy;
  Tensors operands;
  Tensors free;
  for (const Input& input : with_values(op_case.inputs)) {
    operands.push_back(variable_of(input));
    if (input.dtype == DType::f32) free.push_back(operands.back());
  }
  const Tensor result = op_case.apply(operands);
  const Input cotangent = with_values({{result.shape(), 0.5, -1, result.dtype()}})[0];
  Tensors results = vjp({result}, {variable_of(cotangent)}, free);
  results.insert(results.begin(), result);
  return results;
}

Updates computed(const Tensors& results, const CompileOptions& options) {
  Updates updates;
  for (const Tensor& result : results) updates.push_back({Variable(result.type()), result});
  Program(updates, options, KnownValues::recompute).run();
  return updates;
}

Finding compare_results(const OpCase& op_case, const CompileOptions& options, double tolerance) {
  const Tensors results = results_of(op_case);
  const Updates expected = computed(results, {});
  const Updates actual = computed(results, options);
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string what = i == 0 ? "the result" : fmt::format("gradient {}", i);
    if (Finding finding = compare(what, to_vector<double>(actual[i].target),
                                  to_vector<double>(expected[i].target), tolerance)) {
      return finding;
    }
  }
  return std::nullopt;
}

}  // namespace

// Several roundings, each of half a unit in the last place, and for float32 the order of long sums.
double tolerance_for(DType precision) {
  return precision == DType::bf16 ? 0x1p-5 : precision == DType::f16 ? 0x1p-8 : 1e-5;
}

Finding compare(std::string_view what, const std::vector<double>& on_device,
                const std::vector<double>& on_cpu, double tolerance) {
  double scale = 0;
  for (const double value : on_cpu) scale = std::max(scale, std::fabs(value));
  for (size_t i = 0; i < on_cpu.size(); ++i) {
    if (std::fabs(on_device[i] - on_cpu[i]) <= tolerance * scale) continue;
    return fmt::format("element {} of {} is {:.7g}, but {:.7g} on the CPU", i, what, on_device[i],
                       on_cpu[i]);
  }
  return std::nullopt;
}

bool has_products(const OpCase& op_case) {
  return std::ranges::any_of(ancestors(results_of(op_case)), [](const Node* node) {
    return node->op != nullptr && node->op->narrow_inputs != 0;
  });
}

Finding check_op(Device& device, const OpCase& op_case, DType precision) {
  return compare_results(op_case, {.device = &device, .precision = precision},
                         tolerance_for(precision));
}

Finding check_int8(Device& device, DType precision) {
  const auto frozen = [](const Shape& shape) {
    const Input weight = with_values({{shape, -0.1, 0.1}})[0];
    return tensor(std::vector<float>(weight.values.begin(), weight.values.end()), shape);
  };
  const auto apply = [&](const Tensors& x) {
    const Tensor hidden = linear(x[0], frozen({200, 136})) + x[1];
    return linear_log_prob(hidden, frozen({75, 200}), iota(21) * 3 - 1);
  };
  // The gradient passes through four products, each of which errs by up to 2%.
  return compare_results(
      {"int8", {{{21, 136}}, {{21, 200}}}, apply},
      {.device = &device, .precision = precision, .int8 = std::make_shared<Int8Weights>()}, 0x1p-4);
}

}  // namespace proa
