// Qwen4 with experts, behind Qwen3.5's tower.
#include "models/vision/family.h"

namespace proa {

ModelSpec family::qwen4_moe(const Config& config) {
  return with_qwen3_5_vision(qwen4_moe_text, config);
}

}  // namespace proa
