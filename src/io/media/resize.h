// Resizes and crops images exactly as Pillow does.
#pragma once

#include "io/media/image.h"

namespace proa {

// Pillow's resampling filters, under its numbers.
enum class Filter { lanczos = 1, bilinear, bicubic };

// Gives the bytes that Image.resize gives in Pillow 13. Other versions may take the axes in the
// other order, which rounds differently.
Image resize(Image image, ImageSize size, Filter filter);

// The part of this size whose first pixel is at `left` and `top`.
Image crop(const Image& image, int32_t left, int32_t top, ImageSize size);

}  // namespace proa
