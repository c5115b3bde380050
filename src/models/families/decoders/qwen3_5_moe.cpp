// Qwen3.5 with experts, behind the same tower.
#include "models/vision/family.h"

namespace proa {

ModelSpec family::qwen3_5_moe(const Config& config) {
  return with_qwen3_5_vision(qwen3_5_moe_text, config);
}

}  // namespace proa
