// A BERT that embeds texts, as GGUF's metadata.
#include <nlohmann/json.hpp>

#include "convert/gguf/export.h"
#include "io/gguf/vocabulary.h"
#include "text/tokenizer/tokenizer.h"

namespace proa {
namespace {

// llama.cpp marks the pieces that start a word, where WordPiece marks the others.
void add_word_pieces(Json& metadata, const fs::path& folder, int64_t count) {
  const Tokenizer tokenizer = Tokenizer::load(folder);
  const std::vector<int32_t> framed = tokenizer.encode_ids("a e", AddSpecial::yes);
  const std::optional<int32_t> unknown = tokenizer.token_to_id("[UNK]");
  if (!unknown || framed.size() != 4 || framed != tokenizer.encode_ids("A É", AddSpecial::yes)) {
    throw InputError(
        "{}: llama.cpp runs BERT with an uncased WordPiece tokenizer, which this is not",
        folder.string());
  }
  if (tokenizer.size() > count)
    throw InputError("the tokenizer has {} tokens, but the model has {}", tokenizer.size(), count);
  Json texts, types;
  for (int32_t id = 0; id < count; ++id) {
    const std::string text(tokenizer.id_to_token(id).value_or(fmt::format("[PAD{}]", id)));
    const bool is_special = tokenizer.is_special(id);
    texts.push_back(is_special               ? text
                    : text.starts_with("##") ? text.substr(2)
                                             : std::string(kSpaceMark) + text);
    types.push_back(is_special ? GgufToken::control : GgufToken::normal);
  }
  metadata.update({{"tokenizer.ggml.model", "bert"},
                   {"tokenizer.ggml.pre", "default"},
                   {"tokenizer.ggml.bos_token_id", framed.front()},
                   {"tokenizer.ggml.seperator_token_id", framed.back()},  // GGUF spells it so.
                   {"tokenizer.ggml.unknown_token_id", *unknown},
                   {"tokenizer.ggml.token_type", types},
                   {"tokenizer.ggml.tokens", texts}});
}

}  // namespace

GgufModel describe_embedder_for_gguf(Json& metadata, const Model& model,
                                     const fs::path& tokenizer_folder) {
  static const GgufArchitecture kBert{.name = "bert",
                                      .renamed = {{"post_attention_norm", "attn_output_norm"},
                                                  {"post_ffw_norm", "layer_output_norm"}}};
  const Config& config = model.config;
  config.choice<bool>("model_type", config.text("model_type"),
                      {{"bert", true}, {"distilbert", true}});
  const ModelSpec& spec = model.network.spec();
  const auto& mlp = std::get<MlpSpec>(spec.layers[0].feed_forward);
  if (mlp.gating != Gating{Activation::gelu} && mlp.gating != Gating{Activation::gelu_tanh})
    config.reject(config.either("hidden_act", "activation"), "llama.cpp's bert has gelu");
  static const std::map<Pooling, int> kPoolings{
      {Pooling::mean, 1}, {Pooling::first_token, 2}, {Pooling::last_token, 3}};
  metadata = {{"general.architecture", kBert.name},
              {"bert.block_count", spec.layers.size()},
              {"bert.context_length", spec.learned_positions},
              {"bert.embedding_length", spec.width},
              {"bert.feed_forward_length", mlp.width},
              {"bert.attention.head_count", std::get<AttentionSpec>(spec.layers[0].mixer).heads},
              {"bert.attention.layer_norm_epsilon", spec.norm_epsilon},
              {"bert.attention.causal", false},
              {"bert.pooling_type", kPoolings.at(spec.head.pooling)},
              {"tokenizer.ggml.token_type_count", std::max<int64_t>(spec.token_types, 1)}};
  add_word_pieces(metadata, tokenizer_folder, spec.vocabulary);
  return {kBert, gguf_places(model.network, kBert)};
}

}  // namespace proa
