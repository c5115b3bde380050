// Llama: RMS norms, RoPE, grouped-query attention and a gated MLP. Most decoders start from it.
#include "models/families/family.h"

namespace proa {

ModelSpec family::llama(const Config& config) {
  ModelSpec spec = llama_like(config);
  spec.head_rule = HeadRule::count_divides_width;
  return spec;
}

}  // namespace proa
