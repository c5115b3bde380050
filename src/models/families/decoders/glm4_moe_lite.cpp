// GLM-4.7-Flash is DeepSeek-V3 with other defaults.
#include "models/families/family.h"

namespace proa {

ModelSpec family::glm4_moe_lite(const Config& config) {
  config.require("first_k_dense_replace", "1");
  return deepseek_v3(config.with_defaults(R"({"q_lora_rank": 768, "n_group": 1, "topk_group": 1,
      "routed_scaling_factor": 1.8, "first_k_dense_replace": 1, "rms_norm_eps": 1e-5})"));
}

}  // namespace proa
