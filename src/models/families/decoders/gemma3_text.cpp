// Gemma 3 normalizes queries and keys where Gemma 2 has soft caps. Its sliding layers have a RoPE
// of their own.
#include "models/families/family.h"

namespace proa {

ModelSpec family::gemma3_text(const Config& config) {
  config.require("final_logit_softcapping", "null");
  config.require("attn_logit_softcapping", "null");
  config.require("use_bidirectional_attention", "false");
  ModelSpec spec = gemma_like(config.with_defaults(R"({"vocab_size": 262208})"),
                              config.size("sliding_window_pattern", 6));
  rotate_by_layer_type(spec, config, config.positive("rope_local_base_freq", 1e4),
                       config.positive("rope_theta", 1e6));
  for (LayerSpec& layer : spec.layers) layer.attention().qk_norm = QkNorm::per_head;
  return spec;
}

}  // namespace proa
