// Gemma 4's full layers have heads of their own size. Its small models have per-layer embeddings,
// and last layers that share earlier keys and values; another has experts beside each MLP.
#include <fmt/core.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "models/families/family.h"

namespace proa {
namespace {

// Google's configs have global_* keys, and those that transformers saves have per_layer_config.
void set_head_sizes(AttentionSpec& attention, const Config& config, int64_t layer) {
  const Config by_layer = config.object("per_layer_config");
  if (!config.json().contains("per_layer_config") && attention.window == 0) {
    attention.head_size = config.size("global_head_dim", 512);
    if (attention.keys_as_values)
      attention.groups = config.size("num_global_key_value_heads", attention.groups);
  }
  for (const auto& [number, settings] : by_layer.json().items()) {
    if (std::strtoll(number.c_str(), nullptr, 10) != layer) continue;
    const Config own = by_layer.object(number);
    if (settings.size() != size_t{own.has("head_dim")} + own.has("num_key_value_heads"))
      by_layer.reject(number, "only head_dim and num_key_value_heads may differ by layer");
    attention.head_size = own.size("head_dim", attention.head_size);
    attention.groups = own.size("num_key_value_heads", attention.groups);
  }
  if (attention.heads % attention.groups != 0)
    config.reject("num_attention_heads", "each layer's key and value heads must divide it");
}

void share_keys_and_values(ModelSpec& spec, const Config& config) {
  constexpr std::string_view kKey = "num_kv_shared_layers";
  const int64_t first = std::max<int64_t>(std::ssize(spec.layers) - config.count(kKey, 0), 0);
  std::map<int64_t, AttentionSpec*> last_with_window;
  for (int64_t i = 0; i < spec.layers.size(); ++i) {
    AttentionSpec& attention = spec.layers[i].attention();
    AttentionSpec*& giver = last_with_window[attention.window];
    if (i < first) {
      giver = &attention;
      continue;
    }
    if (giver == nullptr || giver->head_size != attention.head_size ||
        giver->groups != attention.groups)
      config.reject(kKey, fmt::format("no earlier layer has keys like those of layer {}", i));
    giver->keys_and_values = Sharing::gives;
    attention.keys_and_values = Sharing::takes;
    if (config.flag("use_double_wide_mlp", false)) spec.layers[i].mlp().width *= 2;
    for (const char* unused : {"k_", "v_"})  // Google's checkpoints have them.
      spec.storage.unread.push_back(fmt::format("model.layers.{}.self_attn.{}", i, unused));
  }
}

void add_experts_beside_mlps(ModelSpec& spec, const Config& config) {
  ExpertsSpec experts = experts_of(config, "num_experts", "top_k_experts");
  experts.router.learned_scales = experts.own_norms = true;
  for (LayerSpec& layer : spec.layers) {
    experts.shared_width = layer.mlp().width;
    experts.expert.gating = layer.mlp().gating;
    layer.feed_forward = experts;
  }
  spec.names.mlp_norm = "";
  spec.names.router = "router.proj";
}

}  // namespace

ModelSpec family::gemma4_text(const Config& given) {
  const Config config = given.with_defaults(R"({"vocab_size": 262144, "num_hidden_layers": 30,
      "sliding_window": 512, "rope_parameters": {"full_attention":
          {"rope_type": "proportional", "partial_rotary_factor": 0.25}}})");
  config.require("use_bidirectional_attention", R"("vision")");
  ModelSpec spec = gemma_like(config, 6);
  spec.layers.back().attention().window = 0;
  for (int64_t i = 0; i < spec.layers.size(); ++i) {
    AttentionSpec& attention = spec.layers[i].attention();
    attention.scale = 1;
    attention.qk_norm = QkNorm::per_head;
    attention.normalizes_values = true;
    attention.keys_as_values = attention.window == 0 && config.flag("attention_k_eq_v", false);
    set_head_sizes(attention, config, i);
  }
  rotate_by_layer_type(spec, config, 1e4, 1e6);
  share_keys_and_values(spec, config);
  if (config.flag("enable_moe_block", false)) add_experts_beside_mlps(spec, config);
  if (const int64_t width = config.count("hidden_size_per_layer_input", 256); width > 0) {
    spec.layer_inputs = {config.size("vocab_size_per_layer_input", 262144), width,
                         activation_of(config, "hidden_activation", "gelu_pytorch_tanh")};
  }
  if (spec.layer_inputs && spec.layer_inputs->vocabulary < spec.vocabulary)
    config.reject("vocab_size_per_layer_input", "expected at least vocab_size");
  spec.head_rule = HeadRule::none;
  spec.norm = NormKind::rms;
  spec.logit_cap = config.number("final_logit_softcapping", 0);
  spec.names.layer_scale = "layer_scalar";
  spec.storage.has_older_rope_keys = false;
  return spec;
}

}  // namespace proa
