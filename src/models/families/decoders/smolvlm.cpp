// SmolVLM2 has the layers and the preprocessing of Idefics 3.
#include "models/families/family.h"

namespace proa {

ModelSpec family::smolvlm(const Config& config) {
  return idefics3(config);
}

}  // namespace proa
