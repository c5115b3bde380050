// A GGUF file's weights, as a checkpoint of transformers has them.
#pragma once

#include "io/gguf/file.h"
#include "io/weights/safetensors.h"
#include "models/spec.h"

namespace proa {

// Converts the weights into memory, where all models of one file share them. No value changes. A
// layer stays quantized if its blocks fit the spec's storage, and is otherwise decoded.
TensorMap weights_from_gguf(const GgufFile& file, const ModelSpec& spec);

// The weights of a model's folder, which may stand for a GGUF file.
TensorMap read_weights_for(const fs::path& folder, const ModelSpec& spec);

}  // namespace proa
