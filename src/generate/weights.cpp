#include "generate/weights.h"

#include "engine/compiler/evaluate.h"
#include "engine/compiler/passes.h"
#include "engine/distributed/placement.h"
#include "engine/ops/elementwise.h"

namespace proa {
namespace {

std::set<const Parameter*> rounded_by_products(const Network& network) {
  std::set<const Parameter*> found;
  const auto add = [&](const Parameter* matrix) {
    found.insert(matrix->replacement != nullptr ? matrix->replacement : matrix);
  };
  for (const Parameter* table : network.token_tables()) add(table);
  for (const Linear& layer : network.linears) {
    if (layer.kind != Linear::Kind::router) add(layer.weight);
    if (const auto& lora = layer.lora)
      found.insert({lora->a, lora->b, lora->initial_a, lora->initial_b});
  }
  return found;
}

// Returns a 16-bit copy on the device. It is sharded as the leaf is, and the host keeps none.
Tensor rounded(const Tensor& leaf, const CompileOptions& options) {
  const Variable piece = piece_of(leaf);
  const Variable copy({options.precision, piece.shape()});
  assign({{copy, cast(piece, copy.dtype())}});
  copy.node().values[0]->in(options.device->memory, Access::write);
  return seen_as(copy.node(), leaf.shape(), annotations_of(leaf.node()));
}

}  // namespace

void place_weights(Model& model, const CompileOptions& options) {
  if (options.device->uses_host_memory()) return;
  const std::set<const Parameter*> matrices = rounded_by_products(model.network);
  for (Parameters* group : {&model.network.parameters, &model.lora_parameters}) {
    for (Parameter& parameter : *group) {
      if (parameter.replacement != nullptr) continue;
      if (stores_narrow(options) && matrices.contains(&parameter) && !parameter.is_quantized()) {
        const Tensor value = parameter.value();
        if (value.node().op == nullptr && value.dtype() != options.precision) {
          parameter.stored = rounded(value, options);
          parameter.state = {};
        }
      }
      const Tensors parts = parameter.is_quantized()
                                ? Tensors{parameter.quantized->codes, parameter.quantized->scales}
                                : Tensors{parameter.value()};
      for (const Node* node : ancestors(parts)) {
        if (node->op == nullptr) node->values[0]->in(options.device->memory, Access::read);
      }
    }
  }
}

}  // namespace proa
