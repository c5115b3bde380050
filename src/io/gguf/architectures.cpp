#include "io/gguf/architectures.h"

#include <nlohmann/json.hpp>

namespace proa {
namespace {

// llama.cpp knows the 27B models, whose queries have another scale, by their depth.
template <int64_t DepthOfLargest>
void add_gemma_scale(Json& config, const Config& own, const GgufFile& /*file*/) {
  config["query_pre_attn_scalar"] =
      own.size("block_count") == DepthOfLargest
          ? Json(own.size("embedding_length") / own.size("attention.head_count"))
          : config["head_dim"];
}

// Only the layers without a window have a scaled RoPE.
void split_rope(Json& config, double local_base) {
  config["rope_parameters"] = {
      {"full_attention", config["rope_parameters"]},
      {"sliding_attention", {{"rope_type", "default"}, {"rope_theta", local_base}}}};
}

void add_gemma3(Json& config, const Config& own, const GgufFile& file) {
  add_gemma_scale<62>(config, own, file);
  split_rope(config, own.positive("rope.freq_base_swa", 10000));
}

// A size that may differ by layer is a list.
int64_t size_in_layer(const Config& own, std::string_view key, size_t layer) {
  if (!own.has(key) || !own.json()[key].is_array()) return own.count(key);
  const std::vector<int64_t> sizes = own.counts(key);
  if (layer >= sizes.size()) own.reject(key, "expected an entry for each layer");
  return sizes[layer];
}

void add_gemma4(Json& config, const Config& own, const GgufFile& file) {
  split_rope(config, own.positive("rope.freq_base_swa", 10000));
  const Json types = config["layer_types"];
  const int64_t width = size_in_layer(own, "feed_forward_length", 0);
  config["intermediate_size"] = width;
  config["use_double_wide_mlp"] =
      size_in_layer(own, "feed_forward_length", types.size() - 1) > width;
  config["vocab_size_per_layer_input"] = config.value("vocab_size", 0);
  // The first layer of each kind comes last here, since later ones may share its keys and values.
  for (size_t layer = types.size(); layer-- > 0;) {
    const bool is_full = types[layer] == "full_attention";
    config[is_full ? "num_global_key_value_heads" : "num_key_value_heads"] =
        size_in_layer(own, "attention.head_count_kv", layer);
    if (is_full)
      config["attention_k_eq_v"] =
          !file.tensors.contains(fmt::format("blk.{}.attn_v.weight", layer));
  }
}

void add_lfm2(Json& config, const Config& own, const GgufFile& /*file*/) {
  for (int64_t layer = 0; layer < config["num_hidden_layers"]; ++layer) {
    const int64_t groups = size_in_layer(own, "attention.head_count_kv", layer);
    config["layer_types"].push_back(groups > 0 ? "full_attention" : "conv");
    if (groups > 0) config["num_key_value_heads"] = groups;
  }
}

void add_mistral3(Json& config, const Config& own, const GgufFile& /*file*/) {
  Json& rope = config["rope_parameters"];
  if (const double weight = own.number("rope.scaling.yarn_log_multiplier", 0); weight != 0)
    rope.update({{"mscale", 1.0}, {"mscale_all_dim", weight}});
  rope["llama_4_scaling_beta"] = own.number("attention.temperature_scale", 0);
}

void name_olmo(Json& config, const Config& own, const GgufFile& /*file*/) {
  if (!config.contains("sliding_window")) return;
  config["model_type"] = "olmo3";
  split_rope(config, own.positive("rope.freq_base", 10000));
}

void add_delta_net(Json& config, const Config& own, const GgufFile& /*file*/) {
  config.update({{"linear_num_key_heads", own.size("ssm.group_count")},
                 {"linear_num_value_heads", own.size("ssm.time_step_rank")},
                 {"linear_key_head_dim", own.size("ssm.state_size")},
                 {"linear_value_head_dim", own.size("ssm.state_size")},
                 {"linear_conv_kernel_dim", own.size("ssm.conv_kernel")},
                 {"full_attention_interval", own.size("full_attention_interval", 4)}});
  const Json recurrent = own.json().value("attention.recurrent_layers", Json());
  for (size_t i = 0;
       recurrent.is_array() && i < recurrent.size() && i < config["num_hidden_layers"]; ++i)
    config["layer_types"].push_back(recurrent[i] == true ? "linear_attention" : "full_attention");
}

void add_deepseek_router(Json& config, const Config& own, const GgufFile& /*file*/) {
  own.require("expert_gating_func", "2");  // The sigmoid.
  config.update({{"n_routed_experts", own.size("expert_count")},
                 {"n_shared_experts", own.count("expert_shared_count")},
                 {"n_group", own.size("expert_group_count", 1)},
                 {"topk_group", own.size("expert_group_used_count", 1)},
                 {"first_k_dense_replace", own.count("leading_dense_block_count", 0)},
                 {"routed_scaling_factor", own.positive("expert_weights_scale", 1)},
                 {"norm_topk_prob", own.flag("expert_weights_norm", false)},
                 {"num_nextn_predict_layers", 0}});
}

void add_latent_attention(Json& config, const Config& own, const GgufFile& file) {
  add_deepseek_router(config, own, file);
  const int64_t rank = own.count("attention.q_lora_rank", 0);
  config["q_lora_rank"] = rank > 0 ? Json(rank) : Json();
  config["qk_nope_head_dim"] =
      own.size("attention.key_length_mla") - own.size("rope.dimension_count");
  Json& rope = config["rope_parameters"];
  rope.erase("partial_rotary_factor");
  if (rope["rope_type"] != "yarn") return;
  rope["mscale"] = rope["mscale_all_dim"] =
      shortest_real(static_cast<float>(10 * own.positive("rope.scaling.yarn_log_multiplier", 0.1)));
}

void add_gpt_oss(Json& config, const Config& own, const GgufFile& /*file*/) {
  Json& rope = config["rope_parameters"];
  if (rope["rope_type"] == "yarn") rope["truncate"] = own.flag("rope.scaling.yarn_truncate", false);
}

void add_ernie_experts(Json& config, const Config& own, const GgufFile& /*file*/) {
  config["moe_num_shared_experts"] =
      own.count("expert_shared_feed_forward_length", 0) / own.size("expert_feed_forward_length");
}

void name_llama(Json& config, const Config& own, const GgufFile& /*file*/) {
  if (own.count("expert_count", 0) == 0) return;
  config["model_type"] = "mixtral";
  config["num_local_experts"] = own.size("expert_count");
}

std::vector<GgufArchitecture> make_architectures() {
  constexpr std::string_view kBiases =
      R"({"attention_bias": "?attn_q.bias", "mlp_bias": "?ffn_up.bias"})";
  constexpr std::string_view kQwen3Experts =
      R"({"num_experts": "$expert_count", "norm_topk_prob": true, "decoder_sparse_step": 1,
          "mlp_only_layers": [], "attention_bias": false})";
  const std::map<std::string_view, std::string_view> later_norm{
      {"ffn_norm", "post_attention_norm"}};
  return {
      {.name = "llama",
       .model_types = {"llama", "mistral", "ministral", "mixtral"},
       .config = kBiases,
       .finish = name_llama,
       .rotates_neighbours = true,
       .has_rope_divisors = true},
      {.name = "deepseek2",
       .model_types = {"deepseek_v3", "glm4_moe_lite"},
       .config = R"({"kv_lora_rank": "$attention.kv_lora_rank", "head_dim": null,
           "v_head_dim": "$attention.value_length_mla", "qk_rope_head_dim": "$rope.dimension_count",
           "num_key_value_heads": "$attention.head_count", "rope_interleave": true,
           "attention_bias": false})",
       .finish = add_latent_attention},
      {.name = "ernie4_5", .model_types = {"ernie4_5"}, .config = R"({"use_bias": false})"},
      {.name = "ernie4_5-moe",
       .model_types = {"ernie4_5_moe"},
       .config = R"({"moe_num_experts": "$expert_count", "moe_k": "$expert_used_count",
           "moe_layer_start_index": "$leading_dense_block_count|0", "moe_layer_interval": 1})",
       .finish = add_ernie_experts},
      {.name = "gemma2",
       .model_types = {"gemma2"},
       .config = R"({"hidden_act": null, "hidden_activation": "gelu_pytorch_tanh",
           "attn_logit_softcapping": "$attn_logit_softcapping|50", "tie_word_embeddings": true,
           "final_logit_softcapping": "$final_logit_softcapping|30", "attention_bias": false})",
       .finish = add_gemma_scale<46>,
       .window_period = 2},
      {.name = "gemma3",
       .model_types = {"gemma3_text", "gemma3"},
       .config = R"({"hidden_act": null, "hidden_activation": "gelu_pytorch_tanh",
           "final_logit_softcapping": "$final_logit_softcapping|null", "attention_bias": false})",
       .finish = add_gemma3,
       .window_period = 6},
      {.name = "gemma4",
       .model_types = {"gemma4_text", "gemma4"},
       .config = R"({"hidden_act": null, "hidden_activation": "gelu_pytorch_tanh",
           "head_dim": "$attention.key_length_swa", "global_head_dim": "$attention.key_length",
           "num_kv_shared_layers": "$attention.shared_kv_layers|0", "attention_bias": false,
           "hidden_size_per_layer_input": "$embedding_length_per_layer_input|0",
           "final_logit_softcapping": "$final_logit_softcapping|30",
           "enable_moe_block": "?ffn_gate_inp.weight", "num_experts": "$expert_count|null",
           "top_k_experts": "$expert_used_count|null", "num_experts_per_tok": null})",
       .finish = add_gemma4,
       .window_period = 6,
       .has_rope_divisors = true,
       .joins_experts = true},
      {.name = "glm4moe",
       .model_types = {"glm4_moe"},
       .config = R"({"attention_bias": "?attn_q.bias", "use_qk_norm": "?attn_q_norm.weight"})",
       .finish = add_deepseek_router,
       .renamed = later_norm},
      {.name = "gpt-oss",
       .model_types = {"gpt_oss"},
       .config = R"({"num_local_experts": "$expert_count", "moe_intermediate_size": null,
           "intermediate_size": "$expert_feed_forward_length", "swiglu_limit": 7.0,
           "attention_bias": true})",
       .finish = add_gpt_oss,
       .renamed = later_norm,
       .window_period = 2,
       .needs_head = true},
      {.name = "gpt2",
       .model_types = {"gpt2"},
       .config = R"({"n_embd": "$embedding_length", "n_head": "$attention.head_count",
           "n_layer": "$block_count", "n_inner": "$feed_forward_length",
           "n_positions": "$context_length", "layer_norm_epsilon": "$attention.layer_norm_epsilon",
           "activation_function": "gelu_new", "scale_attn_weights": true,
           "scale_attn_by_inverse_layer_idx": false, "head_dim": null, "hidden_act": null,
           "rope_parameters": null})"},
      {.name = "granite",
       .model_types = {"granite"},
       .config = R"({"attention_bias": "?attn_q.bias", "mlp_bias": "?ffn_up.bias",
           "attention_multiplier": "$attention.scale", "embedding_multiplier": "$embedding_scale|1",
           "residual_multiplier": "$residual_scale|1", "logits_scaling": "$logit_scale"})",
       .rotates_neighbours = true},
      {.name = "lfm2",
       .model_types = {"lfm2"},
       .config = R"({"conv_L_cache": "$shortconv.l_cache", "conv_bias": false,
           "norm_eps": "$attention.layer_norm_rms_epsilon", "block_auto_adjust_ff_dim": false})",
       .finish = add_lfm2,
       .renamed = {{"output_norm", "token_embd_norm"}}},
      {.name = "mistral3",
       .model_types = {"ministral3"},
       .finish = add_mistral3,
       .rotates_neighbours = true},
      {.name = "olmo2",
       .model_types = {"olmo2", "olmo3"},
       .config = R"({"attention_bias": false})",
       .finish = name_olmo,
       .window_period = 4,
       .needs_head = true},
      {.name = "paddleocr", .model_types = {"llama", "paddleocr_vl"}, .has_rope_sections = true},
      {.name = "phi3", .model_types = {"phi3"}},
      {.name = "qwen2", .model_types = {"qwen2"}},
      {.name = "qwen2moe",
       .model_types = {"qwen2_moe"},
       .config = R"({"num_experts": "$expert_count", "norm_topk_prob": false,
           "shared_expert_intermediate_size": "$expert_shared_feed_forward_length",
           "decoder_sparse_step": 1, "mlp_only_layers": []})",
       .needs_head = true},
      {.name = "qwen2vl", .model_types = {"qwen2", "qwen2_5_vl"}, .has_rope_sections = true},
      {.name = "qwen3", .model_types = {"qwen3"}, .config = R"({"attention_bias": false})"},
      {.name = "qwen35",
       .model_types = {"qwen3_5_text", "qwen3_5"},
       .finish = add_delta_net,
       .renamed = later_norm,
       .has_rope_sections = true},
      {.name = "qwen35moe",
       .model_types = {"qwen3_5_moe_text", "qwen3_5_moe"},
       .config = R"({"num_experts": "$expert_count",
           "shared_expert_intermediate_size": "$expert_shared_feed_forward_length"})",
       .finish = add_delta_net,
       .renamed = later_norm,
       .has_rope_sections = true},
      {.name = "qwen3moe", .model_types = {"qwen3_moe"}, .config = kQwen3Experts},
      {.name = "qwen3next",
       .model_types = {"qwen3_next"},
       .config = R"({"num_experts": "$expert_count", "norm_topk_prob": true,
           "shared_expert_intermediate_size": "$expert_shared_feed_forward_length",
           "decoder_sparse_step": 1, "mlp_only_layers": []})",
       .finish = add_delta_net,
       .renamed = later_norm},
      {.name = "qwen3vl", .model_types = {"qwen3", "qwen3_vl"}, .has_rope_sections = true},
      {.name = "qwen3vlmoe",
       .model_types = {"qwen3_moe", "qwen3_vl_moe"},
       .config = kQwen3Experts,
       .has_rope_sections = true},
      {.name = "smollm3",
       .model_types = {"smollm3"},
       .config = R"({"no_rope_layer_interval": 4, "attention_bias": false, "mlp_bias": false})",
       .rotates_neighbours = true},
  };
}

}  // namespace

std::span<const GgufArchitecture> gguf_architectures() {
  static const std::vector<GgufArchitecture> kAll = make_architectures();
  return kAll;
}

}  // namespace proa
