// Gemma 2 normalizes before and after each sublayer, and has soft caps on its scores and logits.
#include <cmath>

#include "models/families/family.h"

namespace proa {

ModelSpec gemma_like(const Config& given, int64_t period) {
  const Config config = given.with_defaults(R"({"hidden_size": 2304, "intermediate_size": 9216,
      "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
      "tie_word_embeddings": true, "pad_token_id": 0})");
  ModelSpec spec = llama_like(config);
  slide(spec, config, [&](int64_t i) { return (i + 1) % period != 0; });
  for (LayerSpec& layer : spec.layers) {
    layer.attention().scale = 1 / std::sqrt(config.positive("query_pre_attn_scalar", 256));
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

ModelSpec family::gemma2(const Config& given) {
  const Config config = given.with_defaults(R"({"vocab_size": 256000,
      "final_logit_softcapping": 30, "attn_logit_softcapping": 50})");
  config.require("use_bidirectional_attention", "false");
  ModelSpec spec = gemma_like(config, 2);
  spec.logit_cap = config.number("final_logit_softcapping", 0);
  for (LayerSpec& layer : spec.layers)
    layer.attention().soft_cap = config.number("attn_logit_softcapping", 0);
  return spec;
}

}  // namespace proa
