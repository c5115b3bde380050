// Gives each product with a frozen weight a copy of that weight in 8-bit integers. The scales of a
// copy run across the summed axis, so the backward pass, which sums over the other, has its own.
#include "engine/compiler/edit.h"
#include "engine/compiler/passes.h"
#include "engine/ops/ops.h"

namespace proa {
namespace {

// The right operand of one of an instruction's products.
struct RightOperand {
  int64_t product;
  size_t input;
  bool transposed;
};

std::vector<RightOperand> right_operands(const Graph& graph, const Instruction& instruction) {
  const auto& [op, attributes, inputs, outputs, origin] = instruction;
  if (attributes[attr::exact]) return {};
  if (op == &op::log_prob) return {{0, 1, true}};
  if (op == &op::log_prob_grad) return {{0, 1, true}, {1, 1, false}};
  if (op == &op::grouped_matmul && attributes[attr::quant_format] == QuantFormat::none)
    return {{0, 1, attributes[attr::weights_transposed]}};
  std::vector<RightOperand> operands;
  if (op == &op::matmul && graph.type(outputs[0]).shape.size() == 2) {
    const Shape& transposed = attributes[attr::transposed];
    for (size_t i = 1; i < transposed.size(); i += 2) {
      if (transposed[i - 1] == 0)
        operands.push_back({static_cast<int64_t>(i / 2), i, transposed[i] != 0});
    }
  }
  return operands;
}

bool is_frozen(const Value& value, const Int8Weights& weights) {
  const auto& [dtype, shape] = value.type;
  if (kind_of(dtype) != Kind::real || dtype == DType::f64 || element_count(shape) == 0)
    return false;
  return value.is_variable
             ? weights.frozen_variables.contains(value.buffer.get())
             : value.buffer != nullptr && !weights.exempt.contains(value.buffer.get());
}

BufferPtr int8_copy(const BufferPtr& weight, const TensorType& type, bool transposed,
                    const CompileOptions& options) {
  BufferPtr& copy = options.int8->copies[{weight, type.shape, transposed}];
  if (copy) return copy;
  const std::optional<Int8Form> form = options.device->int8_form(type, transposed);
  if (!form) return nullptr;
  const auto fill = [weight, convert = form->convert,
                     release = options.int8->release](std::byte* to) {
    const std::byte* from = weight->data(Access::read);
    convert(from, to);
    if (release)
      release({reinterpret_cast<const char*>(from), static_cast<size_t>(weight->size())});
  };
  return copy = std::make_shared<Buffer>(form->bytes, fill);
}

}  // namespace

void pass::int8(Graph& graph, const CompileOptions& options) {
  if (!options.int8) return;
  const Uses uses(graph);
  const std::vector<ValueId> owners = find_owners(graph);
  // A weight stays an input only for its shape, so that it is never brought to the device.
  const auto nothing = std::make_shared<Buffer>(1);
  for (Instruction& instruction : graph.code) {
    // A head's gradient needs the exact rows of its likeliest classes, which only the CPU adds.
    const bool is_head = instruction.op == &op::log_prob || instruction.op == &op::log_prob_grad;
    if (is_head && !options.device->uses_host_memory()) continue;
    const std::vector<ValueId> inputs = instruction.inputs;
    Shape products;
    for (const auto& [product, input, transposed] : right_operands(graph, instruction)) {
      const Instruction* rounding = uses.maker(graph, inputs[input], op::cast);
      const ValueId weight = rounding != nullptr ? rounding->inputs[0] : inputs[input];
      const BufferPtr copy = is_frozen(graph.values[owners[weight]], *options.int8)
                                 ? int8_copy(graph.values[owners[weight]].buffer,
                                             graph.type(weight), transposed, options)
                                 : nullptr;
      if (!copy) continue;
      if (!is_head)
        instruction.inputs[input] = graph.add_value({graph.type(inputs[input]), nothing});
      const auto place = instruction.inputs.end() - (instruction.attributes[attr::addend] ? 1 : 0);
      instruction.inputs.insert(place, graph.add_value({{DType::u8, {copy->size()}}, copy}));
      products.push_back(product);
    }
    if (!products.empty()) instruction.attributes.set(attr::int8, products);
  }
}

}  // namespace proa
