// Mixtral is Mistral with experts.
#include "models/families/family.h"

namespace proa {

ModelSpec family::mixtral(const Config& given) {
  const Config config = given.with_defaults(R"({"sliding_window": null, "rope_theta": 1000000,
      "rms_norm_eps": 1e-5, "num_local_experts": 8, "num_experts_per_tok": 2})");
  config.require("router_jitter_noise", "0");
  ModelSpec spec = mistral(config);
  // layer_types means nothing to this family.
  for (LayerSpec& layer : spec.layers) layer.attention().window = config.size("sliding_window", 0);
  const ExpertsSpec experts = experts_of(config, "num_experts");
  for (LayerSpec& layer : spec.layers) layer.feed_forward = experts;
  spec.storage.renames = {{".block_sparse_moe.", ".mlp."},
                          {".w1.", ".gate_proj."},
                          {".w3.", ".up_proj."},
                          {".w2.", ".down_proj."}};
  return spec;
}

}  // namespace proa
