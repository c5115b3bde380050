#include <cmath>

#include "models/spec.h"

namespace proa {

DecoderSpec family::llama(const Config& config) {
  const int64_t width = config.size("hidden_size");
  AttentionSpec attention{.heads = config.size("num_attention_heads")};
  attention.groups = config.size("num_key_value_heads", attention.heads);
  attention.head_size = config.size("head_dim", width / attention.heads);
  if (attention.heads % attention.groups != 0) {
    config.reject("num_key_value_heads", "it must divide num_attention_heads");
  }
  if (attention.head_size == 0) config.reject("num_attention_heads", "it exceeds hidden_size");
  attention.scale = 1 / std::sqrt(attention.head_size);
  attention.input_bias = attention.output_bias = config.flag("attention_bias", false);
  const MlpSpec mlp{.width = config.size("intermediate_size"),
                    .activation = activation_of(config, "hidden_act", "silu"),
                    .bias = config.flag("mlp_bias", false)};
  return {
      .vocabulary = config.size("vocab_size"),
      .width = width,
      .layers = std::vector(layer_count(config, "num_hidden_layers"), LayerSpec{attention, mlp}),
      .norm_epsilon = config.positive("rms_norm_eps", 1e-6),
      .rotary = rotary_of(config, attention.head_size),
      .tied_head = config.flag("tie_word_embeddings", false)};
}

}  // namespace proa
