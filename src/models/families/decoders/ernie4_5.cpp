// ERNIE-4.5 is Llama with a RoPE over neighbouring channels.
#include "models/families/family.h"

namespace proa {

ModelSpec family::ernie4_5(const Config& config) {
  ModelSpec spec = llama_like(config.with_defaults(R"({"head_dim": 128, "num_key_value_heads": 2,
      "rms_norm_eps": 1e-5, "rope_theta": 500000, "tie_word_embeddings": true, "pad_token_id": 0})"));
  for (LayerSpec& layer : spec.layers) {
    AttentionSpec& attention = layer.attention();
    attention.rotary->adjacent = true;
    attention.input_bias = attention.output_bias = layer.mlp().bias =
        config.flag("use_bias", false);
  }
  return spec;
}

}  // namespace proa
