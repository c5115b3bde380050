// OLMo 3 is OLMo 2 with a window in three layers of four. Only the others scale their RoPE.
#include "models/families/family.h"

namespace proa {

ModelSpec family::olmo3(const Config& config) {
  ModelSpec spec = olmo2(config);
  slide(spec, config, [](int64_t i) { return (i + 1) % 4 != 0; });
  const double base = config.positive("rope_theta", 500000);
  rotate_by_layer_type(spec, config, base, base);
  return spec;
}

}  // namespace proa
