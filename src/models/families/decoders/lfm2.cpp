// LFM2 has a gated short convolution in most layers, and attention in the others.
#include <algorithm>

#include "models/families/family.h"

namespace proa {

ModelSpec family::lfm2(const Config& given) {
  const Config config = given.with_defaults(R"({"num_key_value_heads": 8, "rope_theta": 1000000,
      "intermediate_size": 12288, "pad_token_id": 0, "tie_word_embeddings": true})");
  ModelSpec spec = llama_like(config);
  int64_t width = config.size(config.either("block_ff_dim", "intermediate_size"));
  if (config.flag("block_auto_adjust_ff_dim", true)) {
    const int64_t two_thirds = 2 * width / 3;
    width =
        round_up(static_cast<int64_t>(config.positive("block_ffn_dim_multiplier", 1) * two_thirds),
                 config.size("block_multiple_of", 256));
  }
  const Shape listed = config.counts("full_attn_idxs");
  const std::vector<size_t> kinds =
      layer_kinds(config, "layer_types", {"conv", "full_attention"}, [&](int64_t i) {
        return !config.has("full_attn_idxs") || std::ranges::count(listed, i) > 0;
      });
  for (size_t i = 0; i < kinds.size(); ++i) {
    LayerSpec& layer = spec.layers[i];
    layer.feed_forward = MlpSpec{width};
    layer.attention().qk_norm = QkNorm::per_head;
    if (kinds[i] == 0)
      layer.mixer = ShortConvSpec{config.size("conv_L_cache", 3), config.flag("conv_bias", false)};
  }
  spec.norm_epsilon = config.positive("norm_eps", 1e-5);
  spec.tied_head = config.flag("tie_embedding", spec.tied_head);
  spec.names = {.final_norm = "embedding_norm",
                .attention_norm = "operator_norm",
                .mlp_norm = "ffn_norm",
                .attention_output = "out_proj",
                .query_norm = "q_layernorm",
                .key_norm = "k_layernorm",
                .mlp = "feed_forward",
                .gate = "w1",
                .up = "w3",
                .down = "w2"};
  return spec;
}

}  // namespace proa
