// Qwen4's preview has the language model of Qwen4 with experts.
#include "models/families/family.h"

namespace proa {

ModelSpec family::qwen4_exp_text(const Config& config) {
  return qwen4_moe_text(config);
}

}  // namespace proa
