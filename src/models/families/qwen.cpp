#include <cmath>

#include "models/spec.h"

namespace proa {
namespace {

// Llama, with a sliding window in the layers that the config names.
DecoderSpec windowed_llama(const Config& config) {
  DecoderSpec spec = family::llama(config);
  const std::vector<std::string> types = config.texts("layer_types");
  if (!types.empty() && types.size() != spec.layers.size()) {
    config.reject("layer_types", "expected an entry for each layer");
  }
  const bool may_slide = config.flag("use_sliding_window", false);
  for (size_t i = 0; i < spec.layers.size(); ++i) {
    const bool slides = types.empty() ? may_slide && i >= config.count("max_window_layers", 28)
                                      : types[i] != "full_attention";
    if (!slides) continue;
    if (!may_slide || (!types.empty() && types[i] != "sliding_attention")) {
      config.reject("layer_types",
                    "expected full_attention, or sliding_attention with use_sliding_window");
    }
    spec.layers[i].attention.window = config.size("sliding_window", 4096);
  }
  return spec;
}

}  // namespace

// Qwen2 has a bias on its queries, keys and values.
DecoderSpec family::qwen2(const Config& config) {
  DecoderSpec spec = windowed_llama(config);
  for (LayerSpec& layer : spec.layers) {
    layer.attention.input_bias = true;
    layer.attention.output_bias = false;
  }
  return spec;
}

// Qwen3 has an RMS norm on each query and key head.
DecoderSpec family::qwen3(const Config& config) {
  DecoderSpec spec = windowed_llama(config);
  const int64_t head_size = config.size("head_dim", 128);
  spec.rotary = rotary_of(config, head_size);
  for (LayerSpec& layer : spec.layers) {
    layer.attention.qk_norm = QkNorm::per_head;
    layer.attention.head_size = head_size;
    layer.attention.scale = 1 / std::sqrt(head_size);
  }
  return spec;
}

}  // namespace proa
