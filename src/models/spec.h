#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/config.h"
#include "nn/layers.h"
#include "nn/rotary.h"

// A model family is a description: a function from config.json to one of these.
namespace proa {

enum class QkNorm { none, per_head };
enum class NormKind { rms, layer };

struct AttentionSpec {
  int64_t heads = 0;
  int64_t groups = 0;  // Key and value heads.
  int64_t head_size = 0;
  double scale = 0;
  int64_t window = 0;  // How many tokens a query sees, itself included. 0: all.
  bool input_bias = false;
  bool output_bias = false;
  QkNorm qk_norm = QkNorm::none;
};

struct MlpSpec {
  int64_t width = 0;
  Activation activation = Activation::silu;
  bool gated = true;
  bool bias = false;
};

struct LayerSpec {
  AttentionSpec attention;
  MlpSpec mlp;
};

// The modules' names in transformers. Those from attention_norm on are within a layer.
struct ModuleNames {
  std::string body = "model.";  // A checkpoint of the body alone leaves this prefix off.
  std::string embedding = "embed_tokens";
  std::string positions;
  std::string layers = "layers";
  std::string final_norm = "norm";
  std::string attention_norm = "input_layernorm";
  // Query, key and value; or one module that makes all three.
  std::vector<std::string> attention_inputs{"self_attn.q_proj", "self_attn.k_proj",
                                            "self_attn.v_proj"};
  std::string attention_output = "self_attn.o_proj";
  std::string query_norm = "self_attn.q_norm";
  std::string key_norm = "self_attn.k_norm";
  std::string mlp_norm = "post_attention_layernorm";
  std::string gate = "mlp.gate_proj";
  std::string up = "mlp.up_proj";
  std::string down = "mlp.down_proj";
  // Endings of stored tensors that are not parameters. They are kept, unread.
  std::vector<std::string> buffers{".rotary_emb.inv_freq"};
};

struct DecoderSpec {
  int64_t vocabulary = 0;
  int64_t width = 0;
  std::vector<LayerSpec> layers;
  NormKind norm = NormKind::rms;
  double norm_epsilon = 0;
  std::optional<Rotary> rotary;
  int64_t learned_positions = 0;  // With a table of positions, no row can be longer than it.
  bool tied_head = false;
  bool in_by_out = false;  // As in Linear.
  double initial_deviation = 0.02;
  std::vector<std::string> dropout_keys{"attention_dropout"};  // describe() keeps those in use.
  ModuleNames names;
};

// Throws InputError for an unknown model_type, or a setting that is not implemented.
DecoderSpec describe(const Config& config);

// What the families share.
size_t layer_count(const Config& config, std::string_view key);
Activation activation_of(const Config& config, std::string_view key, const std::string& fallback);
Rotary rotary_of(const Config& config, int64_t head_size);

namespace family {
DecoderSpec llama(const Config& config);
DecoderSpec qwen2(const Config& config);
DecoderSpec qwen3(const Config& config);
DecoderSpec gpt2(const Config& config);
}  // namespace family

}  // namespace proa
