// Qwen3-Next is Gated DeltaNet, with gated attention in every few layers, and Qwen2's experts.
#include "models/families/family.h"

namespace proa {

ModelSpec qwen_hybrid(const Config& given) {
  const Config config = given.with_defaults(R"({"head_dim": 256})");
  ModelSpec spec = llama_like(config, Rotated::part_of_head);
  const DeltaNetSpec delta_net{.key_heads = config.size("linear_num_key_heads", 16),
                               .value_heads = config.size("linear_num_value_heads", 32),
                               .key_size = config.size("linear_key_head_dim", 128),
                               .value_size = config.size("linear_value_head_dim", 128),
                               .kernel = config.size("linear_conv_kernel_dim", 4),
                               .activation = activation_of(config, "hidden_act", "silu")};
  if (delta_net.value_heads % delta_net.key_heads != 0) {
    config.reject("linear_num_key_heads", "it must divide linear_num_value_heads");
  }
  const std::vector<size_t> kinds = layer_kinds(
      config, "layer_types", {"linear_attention", "full_attention", "indexed_attention"},
      [&](int64_t i) { return (i + 1) % config.size("full_attention_interval", 4) == 0; });
  for (size_t i = 0; i < kinds.size(); ++i) {
    LayerSpec& layer = spec.layers[i];
    layer.attention().qk_norm = QkNorm::per_head;
    layer.attention().gated = true;
    if (kinds[i] == 0) layer.mixer = delta_net;
  }
  spec.norm = NormKind::rms_from_one;
  spec.storage.unread.emplace_back(".mtp.");
  return spec;
}

ModelSpec family::qwen3_next(const Config& given) {
  const Config config =
      given.with_defaults(R"({"partial_rotary_factor": 0.25, "norm_topk_prob": true})");
  ModelSpec spec = qwen_hybrid(config);
  for (LayerSpec& layer : spec.layers) {
    if (auto* delta_net = std::get_if<DeltaNetSpec>(&layer.mixer)) delta_net->joins_inputs = true;
  }
  add_qwen_experts(spec, config, true);
  return spec;
}

}  // namespace proa
