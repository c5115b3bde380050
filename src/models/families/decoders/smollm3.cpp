// SmolLM3 is Llama in which every few layers have no RoPE.
#include "models/families/family.h"

namespace proa {

ModelSpec family::smollm3(const Config& given) {
  const Config config = given.with_defaults(R"({"num_key_value_heads": 4, "rope_theta": 2000000,
      "pad_token_id": 128004, "tie_word_embeddings": true})");
  ModelSpec spec = llama_like(config);
  const Shape listed = config.counts("no_rope_layers");  // It has 1 for a layer with RoPE.
  if (!listed.empty() && listed.size() < spec.layers.size())
    config.reject("no_rope_layers", "expected an entry for each layer");
  const auto lacks_rope = [&](int64_t i) {
    return listed.empty() ? (i + 1) % config.size("no_rope_layer_interval", 4) == 0
                          : listed[i] == 0;
  };
  slide_if_asked(spec, config,
                 [&](int64_t i) { return lacks_rope(i) && config.has("sliding_window"); });
  for (int64_t i = 0; i < spec.layers.size(); ++i) {
    if (lacks_rope(i)) spec.layers[i].attention().rotary.reset();
  }
  return spec;
}

}  // namespace proa
