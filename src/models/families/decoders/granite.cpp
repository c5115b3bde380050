// Granite is Llama with four constant factors.
#include "models/families/family.h"

namespace proa {

ModelSpec family::granite(const Config& config) {
  ModelSpec spec = llama_like(config);
  spec.embedding_scale = config.positive("embedding_multiplier", 1);
  spec.residual_scale = config.positive("residual_multiplier", 1);
  spec.logit_scale = 1 / config.positive("logits_scaling", 1);
  for (LayerSpec& layer : spec.layers) {
    layer.attention().scale = config.positive("attention_multiplier", 1);
  }
  return spec;
}

}  // namespace proa
