#include "models/family.h"

namespace proa {

DecoderSpec family::llama(const Config& config) {
  return llama_like(config);
}

}  // namespace proa
