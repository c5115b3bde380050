// Qwen4's preview, behind Qwen3.5's tower.
#include "models/vision/family.h"

namespace proa {

ModelSpec family::qwen4_exp(const Config& config) {
  return with_qwen3_5_vision(qwen4_exp_text, config);
}

}  // namespace proa
