// Phi-3 and phi-4 are Llama with the input projections of each sublayer joined.
#include "models/families/family.h"

namespace proa {

ModelSpec family::phi3(const Config& given) {
  const Config config = given.with_defaults(R"({"rms_norm_eps": 1e-5, "pad_token_id": 32000,
      "original_max_position_embeddings": 4096})");
  const Config rope = rope_settings(config);
  if (rope_type(rope) != "default" && rope_type(rope) != "longrope") {
    rope.reject(rope.either("rope_type", "type"), "this family has default or longrope");
  }
  ModelSpec spec = llama_like(config, Rotated::part_of_head);
  slide(spec, config, [&](int64_t /*layer*/) { return config.has("sliding_window"); });
  if (rope_type(rope) == "longrope") spec.head_rule = HeadRule::fill_width;
  spec.names.attention_inputs = {"qkv_proj"};
  spec.names.gate = "";
  spec.names.up = "gate_up_proj";
  spec.dropout.residual = config.rate("resid_pdrop", 0);
  return spec;
}

}  // namespace proa
