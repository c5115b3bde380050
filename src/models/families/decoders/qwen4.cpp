// Qwen4, behind Qwen3.5's tower.
#include "models/vision/family.h"

namespace proa {

ModelSpec family::qwen4(const Config& config) {
  return with_qwen3_5_vision(qwen4_text, config);
}

}  // namespace proa
