// Qwen3-MoE is Qwen3 with routed experts. A sliding window applies to every layer.
#include "models/families/family.h"

namespace proa {

ModelSpec family::qwen3_moe(const Config& config) {
  ModelSpec spec = llama_like(config);
  const bool slides = config.flag("use_sliding_window", false);
  for (LayerSpec& layer : spec.layers) {
    layer.attention().qk_norm = QkNorm::per_head;
    layer.attention().window = slides ? config.size("sliding_window", 4096) : 0;
  }
  add_qwen_experts(spec, config, false);
  return spec;
}

}  // namespace proa
