// Qwen2-MoE is Qwen2 with routed experts, and a shared one that has a gate.
#include "models/families/family.h"

namespace proa {

ModelSpec family::qwen2_moe(const Config& config) {
  ModelSpec spec = llama_like(config);
  slide_if_asked(spec, config, [&](int64_t i) {
    return i % 2 == 0 && i < config.count("max_window_layers", 28);
  });
  for (LayerSpec& layer : spec.layers) {
    layer.attention().input_bias = config.flag("qkv_bias", true);
    layer.attention().output_bias = false;
  }
  add_qwen_experts(spec, config, true);
  return spec;
}

}  // namespace proa
