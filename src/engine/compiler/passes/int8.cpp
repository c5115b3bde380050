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
  ValueId value;
  bool transposed;
};

std::vector<RightOperand> right_operands(const Graph& graph, const Instruction& instruction) {
  const auto& [op, attributes, inputs, outputs, origin] = instruction;
  if (attributes[attr::exact]) return {};
  if (op == &op::log_prob) return {{0, inputs[1], true}};
  if (op == &op::log_prob_grad) return {{0, inputs[1], true}, {1, inputs[1], false}};
  if (op == &op::grouped_matmul && attributes[attr::quant_format] == QuantFormat::none)
    return {{0, inputs[1], attributes[attr::weights_transposed]}};
  std::vector<RightOperand> operands;
  if (op == &op::matmul && graph.type(outputs[0]).shape.size() == 2) {
    const Shape& transposed = attributes[attr::transposed];
    for (int64_t i = 1; i < transposed.size(); i += 2)
      operands.push_back({i / 2, inputs[i], transposed[i] != 0});
  }
  return operands;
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
  const std::vector<ValueId> owners = find_owners(graph);
  for (Instruction& instruction : graph.code) {
    Shape products;
    for (const auto& [product, value, transposed] : right_operands(graph, instruction)) {
      const Value& leaf = graph.values[owners[value]];
      const TensorType& type = graph.type(value);
      const bool is_frozen = leaf.is_variable
                                 ? options.int8->frozen_variables.contains(leaf.buffer.get())
                                 : leaf.buffer != nullptr;
      if (!is_frozen || type.dtype == DType::f64 || type.elements() == 0) continue;
      const BufferPtr copy = int8_copy(leaf.buffer, type, transposed, options);
      if (!copy) continue;
      const auto place = instruction.inputs.end() - (instruction.attributes[attr::addend] ? 1 : 0);
      instruction.inputs.insert(place, graph.add_value({{DType::u8, {copy->size()}}, copy}));
      products.push_back(product);
    }
    if (!products.empty()) instruction.attributes.set(attr::int8, products);
  }
}

}  // namespace proa
