// Reads the weights that torch.save and paddle.save write.
#pragma once

#include "io/weights/safetensors.h"

namespace proa {

// Views of one storage may overlap, so a file's tensors may hold this many times its own size.
inline constexpr int64_t kMaxPickleExpansion = 8;

// The tensors of a pickled dict: PyTorch's, in its zip or its legacy format, or NumPy's, as Paddle
// saves them. Entries that are no tensors are left out.
TensorMap read_pickled_weights(const fs::path& file);

}  // namespace proa
