// gpt-oss has sinks, a window in every other layer, and experts with biases and a capped gate.
#include "models/families/family.h"

namespace proa {

ModelSpec family::gpt_oss(const Config& given) {
  const Config config = given.with_defaults(R"({"head_dim": 64, "num_key_value_heads": 8,
      "attention_bias": true, "sliding_window": 128, "rms_norm_eps": 1e-5, "rope_theta": 150000,
      "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                          "original_max_position_embeddings": 4096}})");
  ModelSpec spec = llama_like(config);
  slide(spec, config, [](int64_t i) { return i % 2 == 0; });
  ExpertsSpec experts = experts_of(config, config.either("num_local_experts", "num_experts"),
                                   config.either("num_experts_per_tok", "experts_per_token"));
  experts.router.bias = experts.expert.bias = experts.interleaved = true;
  experts.expert.gating = {.limit = config.positive("swiglu_limit", 7),
                           .sharpness = config.positive("swiglu_alpha", 1.702),
                           .up_offset = 1};
  for (LayerSpec& layer : spec.layers) {
    layer.attention().sinks = true;
    layer.feed_forward = experts;
  }
  spec.names.router = "router";
  return spec;
}

}  // namespace proa
