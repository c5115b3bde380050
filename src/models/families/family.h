// The function of each family, and the helpers that they share for reading config.json.
#pragma once

#include <functional>

#include "models/families/registry.h"

namespace proa {

namespace family {
#define PROA_FAMILY(FOLDER, TYPE, FUNCTION) ModelSpec FUNCTION(const Config& config);
#include "families.inc"
#undef PROA_FAMILY
}  // namespace family

// Whether a family honours partial_rotary_factor.
enum class Rotated { whole_head, part_of_head };

// Llama's sizes and keys, which most families start from.
ModelSpec llama_like(const Config& config, Rotated rotated = Rotated::whole_head);

// What Gemma 2 and its successors share. Layers slide, unless layer_types says otherwise, but for
// the last of each `period`.
ModelSpec gemma_like(const Config& config, int64_t period);

// Gated DeltaNet, with gated attention in every few layers, as Qwen3-Next and its successors have.
ModelSpec qwen_hybrid(const Config& config);

// Qwen4 with plain MLPs.
ModelSpec qwen4_like(const Config& config);

// BERT's sizes and keys. Its modules' names start with `body`, such as "bert.".
ModelSpec bert_like(const Config& config, const std::string& body, const std::string& class_prefix);

// The same with RoBERTa's positions and classifier.
ModelSpec roberta_like(const Config& config, const std::string& body,
                       const std::string& class_prefix);

// Multi-head attention and an MLP without a gate, all with biases, as in the first transformers.
LayerSpec classic_layer(const Config& config, int64_t width, std::string_view heads_key,
                        int64_t mlp_width, Activation activation);

// Llama's sizes without a mixer or a feed-forward in its layers.
ModelSpec empty_layers(const Config& config);

// Reads a number of layers, and refuses one beyond the limit.
size_t layer_count(const Config& config, std::string_view key);

// Reads an activation by transformers' name for it.
Activation activation_of(const Config& config, std::string_view key, const std::string& fallback);

// Reads a list with one of `names` for each layer, and returns their indices. If the list is
// absent, `usual` gives them.
std::vector<size_t> layer_kinds(const Config& config, std::string_view key,
                                const std::vector<std::string_view>& names,
                                const std::function<size_t(int64_t layer)>& usual);

// Gives sliding_window to the layers that layer_types names, or else to those where `slides`.
void slide(ModelSpec& spec, const Config& config, const std::function<bool(int64_t)>& slides);

// The same, only with use_sliding_window.
void slide_if_asked(ModelSpec& spec, const Config& config,
                    const std::function<bool(int64_t)>& slides);

// Returns the object with RoPE's settings: rope_scaling in transformers 4, or rope_parameters in
// version 5.
Config rope_settings(const Config& config);

// Returns the type of scaling in that object, or "default".
std::string rope_type(const Config& rope);

// These compute RoPE's frequencies: by the usual keys, or for a given base and number of channels.
Rotary rotary_of(const Config& config, int64_t head_size, Rotated rotated = Rotated::whole_head);
Rotary rotary_of(const Config& config, const Config& rope, double base, int64_t channels);

// Gives sliding and full layers each their own RoPE, with these bases unless rope_parameters has
// others. rope_scaling applies to the full layers.
void rotate_by_layer_type(ModelSpec& spec, const Config& config, double sliding_base,
                          double full_base);

// Softmax-routed experts of moe_intermediate_size, with the maker's key for their number or
// transformers'.
ExpertsSpec experts_of(const Config& config, std::string_view count_key,
                       std::string_view active_key = "num_experts_per_tok");

// Replaces the MLPs that Qwen's keys choose.
void add_qwen_experts(ModelSpec& spec, const Config& config, bool has_shared);

// Adds DeepSeek-V3's experts after its first dense layers, and its MTP heads.
void add_deepseek_experts(ModelSpec& spec, const Config& config);

// Reads the sizes of a sparse attention's indexer.
IndexerSpec indexer_of(const Config& config, const Rotary& rotary);

// What quantization_config says of the checkpoint, in any family.
void read_quantization(StorageSpec& storage, const Config& config);

}  // namespace proa
