#include "models/int8_weights.h"

namespace proa {

std::set<const Parameter*> frozen_matrices(const Model& model) {
  const Network& network = model.network;
  std::set<const Parameter*> matrices;
  for (const Linear& layer : network.linears) {
    if (!layer.convolution && layer.kind != Linear::Kind::router) matrices.insert(layer.weight);
  }
  if (predicts_tokens(network.spec().head.task)) matrices.insert(&network.lm_head());
  std::erase_if(matrices, [](const Parameter* matrix) {
    return matrix->trainable || matrix->replacement != nullptr;
  });
  return matrices;
}

std::shared_ptr<Int8Weights> int8_weights(const Model& model) {
  auto weights = std::make_shared<Int8Weights>();
  for (const Parameter* matrix : frozen_matrices(model)) {
    if (matrix->state) weights->frozen_variables.insert(matrix->state.node().values[0].get());
  }
  // An adapter that is only evaluated is constant, but was trained unrounded.
  for (const Parameter& parameter : model.lora_parameters) {
    const Tensor value = parameter.value();
    for (const Node* node : ancestors({value})) {
      if (node->op == nullptr) weights->exempt.insert(node->values[0].get());
    }
  }
  // Once a weight has its copies, only lookups in an embedding read the checkpoint's pages again.
  std::set<std::shared_ptr<const MappedFile>> files;
  for (const auto& [name, tensor] : model.stored.tensors()) files.insert(tensor.file);
  weights->release = [files](std::string_view bytes) {
    for (const auto& file : files) {
      const std::string_view all = file->bytes();
      if (!std::less()(bytes.data(), all.data()) &&
          std::less()(bytes.data(), all.data() + all.size()))
        file->release(bytes);
    }
  };
  return weights;
}

}  // namespace proa
