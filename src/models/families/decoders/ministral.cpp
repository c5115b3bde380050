// Ministral is the name that transformers gives Mistral with layer_types.
#include "models/families/family.h"

namespace proa {

ModelSpec family::ministral(const Config& config) {
  return mistral(config);
}

}  // namespace proa
