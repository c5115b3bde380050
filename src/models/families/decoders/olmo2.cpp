// OLMo 2 normalizes after each sublayer instead of before it, and across all queries and all keys.
#include "models/families/family.h"

namespace proa {

ModelSpec family::olmo2(const Config& config) {
  ModelSpec spec = llama_like(config.with_defaults(R"({"rms_norm_eps": 1e-5, "pad_token_id": 1})"));
  for (LayerSpec& layer : spec.layers) layer.attention().qk_norm = QkNorm::all_heads;
  spec.names.attention_norm = spec.names.mlp_norm = "";
  spec.names.attention_post_norm = "post_attention_layernorm";
  spec.names.mlp_post_norm = "post_feedforward_layernorm";
  return spec;
}

}  // namespace proa
