// The description of a model, which its family makes from config.json.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/config.h"
#include "models/heads/spec.h"
#include "nn/layers.h"
#include "nn/rotary.h"

namespace proa {

// Relative position bias: each head adds a learned number to a score, by the bucket of the distance
// between the query and the key. All layers share one table.
struct RelativeBiasSpec {
  std::string module;
  int64_t buckets = 0;  // Half are for keys before the query, and half for keys after it.
  int64_t max_distance = 0;
};

// Whether queries and keys are normalized, and over which channels.
enum class QkNorm { none, per_head, all_heads };

// Whether a layer passes something on to later layers, or uses what an earlier one passed on.
enum class Sharing { none, gives, takes };

// The indexer of sparse attention: a light scorer that picks the entries which a query attends to.
struct IndexerSpec {
  int64_t heads = 0;
  int64_t head_size = 0;
  int64_t top_k = 0;
  Sharing choice = Sharing::none;  // A layer that takes the choice has no indexer of its own.
  bool rotates_neighbours = false;

  bool operator==(const IndexerSpec&) const = default;
};

// Queries grow with their position, by 1 + weight * log(1 + floor(position / period)).
struct TemperatureSpec {
  double weight = 0;
  int64_t period = 0;

  bool operator==(const TemperatureSpec&) const = default;
};

// Multi-head or grouped-query attention.
struct AttentionSpec {
  int64_t heads = 0;
  int64_t groups = 0;  // Key and value heads.
  int64_t head_size = 0;
  double scale = 0;
  int64_t window = 0;  // The sliding window, in tokens, with the query's own. 0: none.
  bool input_bias = false;
  bool key_bias = true;  // Whether input_bias applies to the keys too.
  bool output_bias = false;
  QkNorm qk_norm = QkNorm::none;
  std::optional<Rotary> rotary;
  bool sinks = false;   // Each head has a learned score that takes weight and gives nothing.
  bool gated = false;   // Each query comes with a gate for its result.
  double soft_cap = 0;  // Of the scores. 0: none.
  std::optional<TemperatureSpec> temperature;
  bool normalizes_values = false;
  bool keys_as_values = false;              // One projection makes both.
  Sharing keys_and_values = Sharing::none;  // Among the layers that have the same window.
  // With one, a query sees only the best runs of `indexed_run` tokens, and the run that it is in.
  std::optional<IndexerSpec> indexer;
  int64_t indexed_run = 0;

  bool operator==(const AttentionSpec&) const = default;
};

// Multi-head latent attention (MLA). Keys and values are made from one short vector for each token,
// and only that is cached.
struct LatentAttentionSpec {
  int64_t heads = 0;
  int64_t query_rank = 0;  // 0: queries are made directly.
  int64_t rank = 0;
  int64_t plain_size = 0;  // The channels of a key that are not rotated.
  int64_t value_size = 0;
  double scale = 0;
  bool bias = false;
  Rotary rotary;
  std::optional<IndexerSpec> indexer;

  bool operator==(const LatentAttentionSpec&) const = default;
};

// Attention over a window of tokens, and over entries that each pool a run of earlier ones.
struct CompressedAttentionSpec {
  int64_t heads = 0;
  int64_t head_size = 0;
  int64_t query_rank = 0;
  int64_t output_groups = 0;
  int64_t output_rank = 0;
  int64_t window = 0;
  int64_t rate = 0;  // Tokens for each entry. 0: there is only the window.
  Rotary rotary;
  std::optional<IndexerSpec> indexer;  // With one, an entry also pools the run before its own.

  bool operator==(const CompressedAttentionSpec&) const = default;
};

// Gated DeltaNet, a linear attention: a short convolution, then a recurrent state for each value
// head.
struct DeltaNetSpec {
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  int64_t kernel = 0;
  Activation activation = Activation::silu;
  bool joins_inputs = false;  // Two projections make all six inputs, a key head at a time.
  bool sigmoid_gate = false;  // The result's gate is a sigmoid, and not a SiLU.

  bool operator==(const DeltaNetSpec&) const = default;
};

// A short convolution over tokens between two gates, in place of attention.
struct ShortConvSpec {
  int64_t kernel = 0;
  bool bias = false;

  bool operator==(const ShortConvSpec&) const = default;
};

// A convolution with a square kernel, followed by batch norm.
struct ConvNormSpec {
  std::string module;
  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t kernel = 1;
  int64_t stride = 1;
};

// A ResNet's block: relu(layers(x) + shortcut(x)), with a ReLU between the layers.
struct ResidualConvSpec {
  std::vector<ConvNormSpec> layers;
  std::optional<ConvNormSpec> shortcut;
};

// A feed-forward network, with or without a gate.
struct MlpSpec {
  int64_t width = 0;
  Gating gating;
  bool gated = true;
  bool bias = false;

  bool operator==(const MlpSpec&) const = default;
};

// How a router turns its logits into scores.
enum class Scoring { softmax, sigmoid, sqrt_softplus };

// How a mixture of experts chooses and weighs each token's experts.
struct RouterSpec {
  // What decides, beside the scores.
  enum class Choice {
    scores,
    corrected,  // A bias, which changes the choice but not the weights.
    hashed,     // A table of experts for each token id.
  };

  int64_t experts = 0;
  int64_t active = 0;
  Scoring scoring = Scoring::softmax;
  Choice choice = Choice::scores;
  int64_t groups = 1;  // Experts come from the groups whose best two score highest.
  int64_t kept_groups = 1;
  bool normalized = true;  // The active experts' weights add up to `scale`.
  double least_sum = 1e-20;
  double scale = 1;
  bool bias = false;
  bool learned_scales = false;  // It normalizes its input, and each expert's weight has a factor.

  bool operator==(const RouterSpec&) const = default;
};

// A mixture of experts (MoE), in place of an MLP.
struct ExpertsSpec {
  RouterSpec router;
  MlpSpec expert;
  int64_t shared_width = 0;  // Of an expert that every token goes through.
  bool shared_gate = false;
  bool own_norms = false;    // The shared and the routed experts each have a norm before and after.
  bool interleaved = false;  // Weights are [in, out], and gate and up channels alternate.
  int64_t image_width = 0;   // If set, images' tokens go to as many other experts, of this width.

  bool operator==(const ExpertsSpec&) const = default;
};

// Embeddings of the n-grams that end at a token, which a layer adds to its input. Each head hashes
// an n-gram to a row of its own part of one table.
struct NgramSpec {
  Shape multipliers;  // The hash's, for a token and then for each one before it.
  Shape head_rows;    // The heads of 2-grams come first, then as many of 3-grams, and so on.
  int64_t rows = 0;   // Of the table, with padding.
  int64_t width = 0;  // Of all heads.
  int64_t kernel = 0;
  int64_t shards = 0;  // The tensors that hold the table in a checkpoint.
  int32_t end_id = 0;  // No n-gram reaches back past this token, which also pads one.

  bool operator==(const NgramSpec&) const = default;
};

// Per-layer embeddings: each layer has a short vector of its own for each token, which a third
// sublayer gates.
struct LayerInputsSpec {
  int64_t vocabulary = 0;
  int64_t width = 0;
  Activation activation = Activation::gelu_tanh;
};

// One transformer block: a token mixer, perhaps cross-attention, and a feed-forward network.
struct LayerSpec {
  std::variant<AttentionSpec, LatentAttentionSpec, CompressedAttentionSpec, DeltaNetSpec,
               ShortConvSpec>
      mixer;
  std::variant<MlpSpec, ExpertsSpec> feed_forward;
  std::optional<AttentionSpec> cross_attention;  // To the encoder's states.
  std::optional<NgramSpec> ngrams;

  AttentionSpec& attention() { return std::get<AttentionSpec>(mixer); }
  MlpSpec& mlp() { return std::get<MlpSpec>(feed_forward); }
  bool operator==(const LayerSpec&) const = default;
};

// Hyper-connections: the residual is several streams, which each sublayer reads, writes and mixes.
struct StreamsSpec {
  int64_t count = 0;
  int64_t rounds = 0;  // Of Sinkhorn's iteration.
  double epsilon = 0;
  int64_t gate_rank = 0;  // If set, gates of this rank read the streams, and nothing mixes them.
};

// The name of the head over the vocabulary.
inline constexpr std::string_view kHeadName = "lm_head.weight";

// The modules' names in transformers. Those from attention_norm on are within a layer.
struct ModuleNames {
  std::string body = "model.";  // A checkpoint of the body alone leaves this prefix off.
  std::string embedding = "embed_tokens";
  std::string positions;
  std::string token_types;
  std::string task_types;
  std::string embedding_norm;
  std::string lm_head{kHeadName};  // As an adapter calls it.
  std::string class_prefix;        // As in BertForTokenClassification. If empty, config.json tells.
  std::string tokenizer_class;     // The one that transformers assumes if the files name none.
  std::string layers = "layers";
  std::string final_norm = "norm";
  // Norms before and after each sublayer. Without a name there is none.
  std::string attention_norm = "input_layernorm";
  std::string attention_post_norm;
  std::string mlp_norm = "post_attention_layernorm";
  std::string mlp_post_norm;
  std::string cross_attention_norm;
  std::string cross_attention;
  std::string attention = "self_attn";
  // Query, key and value; or one module that makes all three.
  std::vector<std::string> attention_inputs{"q_proj", "k_proj", "v_proj"};
  std::string attention_output = "o_proj";
  std::string query_norm = "q_norm";
  std::string key_norm = "k_norm";
  std::string mlp = "mlp";         // If empty, the projections lie directly in the layer.
  std::string gate = "gate_proj";  // Without a name, `up` makes the gate too.
  std::string up = "up_proj";
  std::string down = "down_proj";
  std::string router = "gate";
  std::string shared_expert = "shared_experts";
  std::string router_statics;  // If set, the module in which the router's bias is a parameter.
  std::string layer_scale;     // If set, a constant that multiplies the layer's output.
  // The hyper-connections of the mixer and of the feed-forward, and the one that ends the body.
  std::string mixer_connection = "attn_hc";
  std::string mlp_connection = "ffn_hc";
  std::string last_connection = "hc_head";
};

// Another quantizer's layout of codes. GPTQ's first format stores each zero point less one.
enum class Packer { none, bitsandbytes, gptq, gptq_v2, awq };

// How checkpoints differ from the modules.
struct StorageSpec {
  // Replacements, in turn, that make a stored name into transformers'. They apply to the name
  // without the body's prefix, and with a dot before it.
  std::vector<std::pair<std::string, std::string>> renames;
  // Replacements, in turn, that give the names of modules which transformers 5 renames as it loads.
  // Its checkpoints keep the earlier names, but PEFT's adapters have these.
  std::vector<std::pair<std::string, std::string>> module_renames;
  // Parts of the names of tensors that are not parameters. These are kept, unread.
  std::vector<std::string> unread{".rotary_emb.inv_freq"};
  // Modules that lie beside the body, such as a vision tower, whether or not they are loaded.
  std::vector<std::string> beside_body;
  QuantFormat linears = QuantFormat::none;
  QuantFormat experts = QuantFormat::none;
  Packer packer = Packer::none;
  Shape fp8_block{128, 128};   // The weights that share a scale.
  int64_t group = 0;           // The same within a row, for integer formats. 0: the whole row.
  bool rounds_inputs = false;  // Activations are quantized to 8 bits too.
  bool may_transpose_experts = false;  // Experts or routers may be stored transposed.
  bool has_older_rope_keys = true;     // transformers 4 reads the family, by other keys for RoPE.
};

// The kind of a model's norms. rms_from_one scales by 1 + its weight.
enum class NormKind { rms, rms_from_one, layer };

// What transformers requires of a family's attention heads, whatever head_dim says.
enum class HeadRule { none, count_divides_width, fill_width };

struct VisionSpec;

// ViT's input: square patches after a class token, plus learned positions.
struct PatchStemSpec {
  int64_t image_side = 0;
  int64_t patch_side = 0;
};

// Whisper's input: two convolutions over mel frames, which halve them, plus fixed positions.
struct SpeechStemSpec {
  static constexpr int64_t kFramesPerToken = 2;
  int64_t tokens = 0;
  int64_t bands = 0;
};

// A ResNet up to its pooled features. It stands where a transformer's input embedding would.
struct ConvStemSpec {
  ConvNormSpec first;  // Max pooling follows it.
  std::vector<ResidualConvSpec> blocks;
};

// How an image or a sound becomes an encoder's first states.
using StemSpec = std::variant<PatchStemSpec, SpeechStemSpec, ConvStemSpec>;

// How a file becomes an encoder's input. It comes from the model's preprocessor_config.json.
struct MediaSpec {
  Shape shape;  // Of one input: [height, width, 3] or [frames, bands].
  // Gives the input for a file's bytes. With a key, an image is augmented by numbers from that key.
  std::function<std::vector<float>(std::string_view name, std::string_view bytes,
                                   std::optional<uint64_t> augmentation)>
      prepare;
  double seconds = 0;  // Of the sound that fills one input. A longer one gives more frames.
};

// A whole model. Its own layers take tokens; an image classifier has only an encoder and a head.
struct ModelSpec {
  int64_t vocabulary = 0;
  int64_t width = 0;
  std::vector<LayerSpec> layers;
  bool is_causal = true;   // Otherwise a token attends to all of its row.
  bool post_norm = false;  // A sublayer's last norm takes the residual sum, and not only its term.
  std::optional<RelativeBiasSpec> attention_bias;
  NormKind norm = NormKind::rms;
  double norm_epsilon = 0;
  int64_t learned_positions = 0;
  // RoBERTa's positions count from after the padding id, and skip padding.
  bool positions_follow_padding = false;
  int64_t token_types = 0;
  int64_t task_types = 0;   // ERNIE's. Every token has the first.
  int64_t longest_row = 0;  // 0: rows may have any length.
  HeadRule head_rule = HeadRule::none;
  bool tied_head = false;
  bool in_by_out = false;  // As in Parameter.
  std::optional<int64_t> padding_id;
  bool freezes_padding_row = true;  // That token's embedding gets no gradient.
  double embedding_scale = 1;
  double residual_scale = 1;  // Of what each sublayer adds.
  double logit_scale = 1;
  double logit_cap = 0;  // The soft cap of the logits. 0: none.
  std::optional<LayerInputsSpec> layer_inputs;
  std::optional<StreamsSpec> streams;
  std::optional<LayerSpec> mtp_head;  // The layer of an MTP head, if the family has them.
  int64_t stored_mtp_heads = 0;       // They follow the other layers in a checkpoint.
  double initial_deviation = 0.02;
  DropoutRates dropout;
  ModuleNames names;
  StorageSpec storage;
  HeadSpec head;

  // A vision-language model's tower, whose outputs take the place of some tokens' embeddings.
  std::shared_ptr<const VisionSpec> vision;

  // Reads each row's image or sound. Cross-attention reads its states, or else the head does.
  std::shared_ptr<const ModelSpec> encoder;
  std::optional<StemSpec> stem;  // Only an encoder has one.
  MediaSpec media;               // Only a model with an encoder has one.

  std::optional<int64_t> frozen_id() const {
    return freezes_padding_row ? padding_id : std::nullopt;
  }
  bool takes_tokens() const { return vocabulary > 0; }
  int64_t first_position() const { return positions_follow_padding ? *padding_id + 1 : 0; }
};

// What one row's image or sound adds to a micro-batch's length; 0 without an encoder.
int64_t media_tokens(const ModelSpec& spec);

// Whether two replies can share one pass over their prompt: no layer depends on the tokens' order
// but through the mask and the positions, in rows of up to this many tokens.
bool allows_forks(const ModelSpec& spec, int64_t longest_row);

// LongRoPE turns all the tokens of a row that is longer than this by other frequencies. It is
// INT64_MAX for other models.
int64_t longest_short_row(const ModelSpec& spec);

}  // namespace proa
