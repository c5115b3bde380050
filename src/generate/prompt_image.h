// The images and sounds that a request may carry.
#pragma once

#include <memory>
#include <vector>

#include "data/processors/image_run.h"

namespace proa {

// One row of Tokens::media. Two requests share a cached prefix only if they share this object.
using EncoderInput = std::shared_ptr<const std::vector<float>>;

// A run of image tokens in a vision-language model's prompt.
struct PromptImage : ImageRun {
  std::shared_ptr<const std::vector<Image>> pixels;  // An image or two frames, fitted to the grid.

  bool operator==(const PromptImage& other) const {
    return ImageRun::operator==(other) && (pixels == other.pixels || *pixels == *other.pixels);
  }
};

}  // namespace proa
