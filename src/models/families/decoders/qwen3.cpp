// Qwen3 is Llama with an RMS norm on each query and key head.
#include "models/families/family.h"

namespace proa {

ModelSpec family::qwen3(const Config& config) {
  ModelSpec spec = llama_like(config.with_defaults(R"({"head_dim": 128})"));
  slide_if_asked(spec, config,
                 [&](int64_t i) { return i >= config.count("max_window_layers", 28); });
  for (LayerSpec& layer : spec.layers) layer.attention().qk_norm = QkNorm::per_head;
  return spec;
}

}  // namespace proa
