// Mistral is Llama with a sliding window, unless that is null or layer_types leaves a layer out.
#include "models/families/family.h"

namespace proa {

ModelSpec family::mistral(const Config& given) {
  const Config config =
      given.with_defaults(R"({"num_key_value_heads": 8, "sliding_window": 4096})");
  ModelSpec spec = llama_like(config);
  slide(spec, config, [&](int64_t /*layer*/) { return config.has("sliding_window"); });
  return spec;
}

}  // namespace proa
