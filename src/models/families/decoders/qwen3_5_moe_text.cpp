// Qwen3.5's language model with experts in every layer.
#include "models/families/family.h"

namespace proa {

ModelSpec family::qwen3_5_moe_text(const Config& given) {
  const Config config = given.with_defaults(R"({"num_key_value_heads": 2, "intermediate_size": 1,
      "norm_topk_prob": true})");
  config.require("norm_topk_prob", "true");
  config.require("decoder_sparse_step", "1");
  config.require("mlp_only_layers", "[]");
  ModelSpec spec = qwen3_5_text(config);
  add_qwen_experts(spec, config, true);
  return spec;
}

}  // namespace proa
