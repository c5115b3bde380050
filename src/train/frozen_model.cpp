#include "train/frozen_model.h"

#include <set>

#include "io/weights/safetensors.h"
#include "models/adapter.h"

namespace proa {

FrozenModel::FrozenModel(const ModelSource& source, Weights weights, const Model& trained)
    : model_(source, weights) {
  std::set<std::string_view> shared;
  if (source.folder == trained.source.folder && weights != Weights::random) {
    share_weights(trained, model_);
    // A quantized student's teacher reads the same files, but holds other weights.
    const bool is_edited_alike = source.edits_like(trained.source);
    for (const Parameter& parameter : trained.network.parameters) {
      if (!parameter.state && parameter.replacement == nullptr &&
          (is_edited_alike || !parameter.is_edited))
        shared.insert(parameter.name);
    }
  }
  for (const Parameters* group : {&model_.network.parameters, &model_.lora_parameters}) {
    for (const Parameter& parameter : *group)
      bytes_ += shared.contains(parameter.name) ? 0 : parameter.bytes();
  }
}

Tensor FrozenModel::with_pass(const ForwardPass& pass,
                              const std::function<Tensor(const ForwardPass&)>& use) const {
  const Network& network = model_.network;
  Tokens tokens = pass.batch.tokens(false, network.tower());
  tokens.pattern = pass.tokens.pattern;
  tokens.has_forks = pass.tokens.has_forks;
  tokens.expert_chunks = pass.tokens.expert_chunks;
  return stop_gradient(
      use({network, pass.batch, tokens, network(tokens), false, pass.most_labelled}));
}

std::string FrozenModel::fingerprint() const {
  const fs::path& adapter = model_.source.adapter;
  return model_.fingerprint() +
         (adapter.empty() ? ""
                          : " " + fingerprint_of(read_weights_file(adapter_weights_file(adapter))));
}

Weights weights_beside(const Model& trained, const Recipe& recipe) {
  return recipe.continue_training && trained.stored.entries().empty() ? Weights::assumed
                                                                      : Weights::stored;
}

}  // namespace proa
