// Reads PaddleNLP's and PaddleFormers' checkpoints as the ones that transformers would have saved.
#pragma once

#include "core/config.h"
#include "io/weights/safetensors.h"

namespace proa {

// The config of the model in `folder`, in transformers' terms. Any other comes back as it is.
Config without_paddle_dialect(const Config& config, const fs::path& folder);

// Its tensors under transformers' names, with linear layers as [out, in] and fused projections
// apart. Any other checkpoint's come back as they are.
TensorMap without_paddle_layout(TensorMap tensors, const Config& config, const fs::path& folder);

}  // namespace proa
