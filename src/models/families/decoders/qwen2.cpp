// Qwen2 is Llama with a bias on its queries, keys and values.
#include "models/families/family.h"

namespace proa {

ModelSpec family::qwen2(const Config& config) {
  ModelSpec spec = llama_like(config);
  slide_if_asked(spec, config,
                 [&](int64_t i) { return i >= config.count("max_window_layers", 28); });
  for (LayerSpec& layer : spec.layers) {
    layer.attention().input_bias = true;
    layer.attention().output_bias = false;
  }
  return spec;
}

}  // namespace proa
