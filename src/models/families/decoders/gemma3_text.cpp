// Gemma 3 normalizes before and after each sublayer. Its sliding layers have a RoPE of their own.
#include <cmath>

#include "models/families/family.h"

namespace proa {

ModelSpec family::gemma3_text(const Config& given) {
  const Config config = given.with_defaults(R"({"vocab_size": 262208, "hidden_size": 2304,
      "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
      "num_key_value_heads": 4, "head_dim": 256, "tie_word_embeddings": true, "pad_token_id": 0})");
  config.require("final_logit_softcapping", "null");
  config.require("attn_logit_softcapping", "null");
  config.require("use_bidirectional_attention", "false");
  ModelSpec spec = llama_like(config);
  slide(spec, config,
        [&](int64_t i) { return (i + 1) % config.size("sliding_window_pattern", 6) != 0; });

  const auto rotary = [&](const Config& rope, std::string_view base_key, double base) {
    return rotary_of(config, rope, rope.positive("rope_theta", config.positive(base_key, base)),
                     config.size("head_dim"));
  };
  const Config by_type = config.object("rope_parameters");
  if (by_type.is_set("rope_theta") || by_type.is_set("rope_type")) {
    config.reject("rope_parameters", "expected settings for full_attention and sliding_attention");
  }
  const Rotary local = rotary(by_type.object("sliding_attention"), "rope_local_base_freq", 1e4);
  const Rotary global = rotary(config.is_set("rope_scaling") ? config.object("rope_scaling")
                                                             : by_type.object("full_attention"),
                               "rope_theta", 1e6);
  for (LayerSpec& layer : spec.layers) {
    AttentionSpec& attention = layer.attention();
    attention.qk_norm = QkNorm::per_head;
    attention.scale = 1 / std::sqrt(config.positive("query_pre_attn_scalar", 256));
    attention.rotary = attention.window > 0 ? local : global;
    layer.mlp().gating = {activation_of(config, "hidden_activation", "gelu_pytorch_tanh")};
  }
  spec.head_rule = HeadRule::count_divides_width;
  spec.norm = NormKind::rms_from_one;
  spec.embedding_scale = std::sqrt(spec.width);
  spec.names.attention_post_norm = "post_attention_layernorm";
  spec.names.mlp_norm = "pre_feedforward_layernorm";
  spec.names.mlp_post_norm = "post_feedforward_layernorm";
  return spec;
}

}  // namespace proa
