// What images change in a decoder's input, in training and in generation alike.
#pragma once

#include "data/processors/image_run.h"
#include "models/layers/forward.h"
#include "models/vision/spec.h"

namespace proa {

// What a pass knows of each token, as a row of an int32 tensor.
struct TokenPlace {
  static constexpr int64_t kWidth = 5;

  GridPlace place{};
  int32_t row = -1;     // In the tower's outputs, or -1 for text.
  int32_t earlier = 0;  // The tokens of its image that come before it in this pass.
};

// Gives the tokens their M-RoPE positions, if the model has those, and any outputs of the tower.
void show_images(Tokens& tokens, const VisionSpec& spec, const Tensor& places, Tensors states);

}  // namespace proa
