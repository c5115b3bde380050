// A GGUF file's weights, as a checkpoint of transformers has them.
#pragma once

#include "io/weights/safetensors.h"

namespace proa {

// The weights of a folder that stands for a GGUF file. No value changes. Quantized layers stay in
// the file until they are used, as packed.h has them. The rest is converted into memory, where all
// models of one file share it.
TensorMap weights_from_gguf(const fs::path& folder);

}  // namespace proa
