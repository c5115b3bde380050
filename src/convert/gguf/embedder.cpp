// A BERT or RoBERTa that embeds texts, as GGUF's metadata.
#include <nlohmann/json.hpp>

#include "convert/gguf/export.h"

namespace proa {

GgufModel describe_embedder_for_gguf(Json& metadata, const Model& model,
                                     const fs::path& tokenizer_folder) {
  static const GgufArchitecture kBert{.name = "bert",
                                      .renamed = {{"post_attention_norm", "attn_output_norm"},
                                                  {"post_ffw_norm", "layer_output_norm"}}};
  const Config& config = model.config;
  config.choice<bool>(
      "model_type", config.text("model_type"),
      {{"bert", true}, {"distilbert", true}, {"roberta", true}, {"xlm-roberta", true}});
  const ModelSpec& spec = model.network.spec();
  const auto& mlp = std::get<MlpSpec>(spec.layers[0].feed_forward);
  if (mlp.gating != Gating{Activation::gelu} && mlp.gating != Gating{Activation::gelu_tanh})
    config.reject(config.either("hidden_act", "activation"), "llama.cpp's bert has gelu");
  static const std::map<Pooling, int> kPoolings{
      {Pooling::mean, 1}, {Pooling::first_token, 2}, {Pooling::last_token, 3}};
  metadata = {{"general.architecture", kBert.name},
              {"bert.block_count", spec.layers.size()},
              {"bert.context_length", spec.learned_positions - spec.first_position()},
              {"bert.embedding_length", spec.width},
              {"bert.feed_forward_length", mlp.width},
              {"bert.attention.head_count", std::get<AttentionSpec>(spec.layers[0].mixer).heads},
              {"bert.attention.layer_norm_epsilon", spec.norm_epsilon},
              {"bert.attention.causal", false},
              {"bert.pooling_type", kPoolings.at(spec.head.pooling)},
              {"tokenizer.ggml.token_type_count", std::max<int64_t>(spec.token_types, 1)}};
  add_embedder_tokenizer(metadata, tokenizer_folder, spec.vocabulary);
  return {kBert, gguf_places(model.network, kBert)};
}

}  // namespace proa
