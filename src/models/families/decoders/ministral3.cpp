// Ministral 3 is Mistral with YaRN, and queries that grow with their position.
#include "models/families/family.h"

namespace proa {

ModelSpec family::ministral3(const Config& given) {
  const Config config = given.with_defaults(R"({"head_dim": 128, "sliding_window": null,
      "rms_norm_eps": 1e-5, "pad_token_id": 11, "rope_parameters": {"rope_type": "yarn",
          "rope_theta": 1000000, "factor": 16, "original_max_position_embeddings": 16384,
          "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}})");
  ModelSpec spec = mistral(config);
  // layer_types means nothing to this family.
  for (LayerSpec& layer : spec.layers) layer.attention().window = config.size("sliding_window", 0);
  const Config rope = rope_settings(config);
  const double weight = rope.number("llama_4_scaling_beta", 0);
  if (weight == 0) return spec;
  for (LayerSpec& layer : spec.layers)
    layer.attention().temperature = {weight, rope.size("original_max_position_embeddings")};
  return spec;
}

}  // namespace proa
