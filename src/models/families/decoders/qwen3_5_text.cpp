// Qwen3.5's language model is Qwen3-Next with plain MLPs, and a projection for each input of
// DeltaNet.
#include "models/families/family.h"

namespace proa {

ModelSpec family::qwen3_5_text(const Config& config) {
  config.require("attn_output_gate", "true");
  config.choice<bool>("output_gate_type", config.text("output_gate_type", "silu"),
                      {{"silu", true}, {"swish", true}});
  ModelSpec spec = qwen_hybrid(
      config.with_defaults(R"({"partial_rotary_factor": 0.25, "num_key_value_heads": 4})"));
  spec.storage.renames = {{".language_model.", "."}};
  return spec;
}

}  // namespace proa
