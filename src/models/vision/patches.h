// Images as the patches that a vision tower reads.
#pragma once

#include <span>

#include "models/vision/spec.h"

namespace proa {

// The inputs of a vision tower, for up to so many cells: any number of images as one flat run of
// patches, cell after cell. As with tokens, all that depends on the images' sizes is data.
class Patches {
 public:
  Patches(const VisionSpec& spec, int64_t cells);

  // Leaves only padding, which takes no part in attention.
  void clear();

  // Appends an image, or frames, that the processor has fitted to a grid. `noise_key` decides the
  // dropout.
  void add(std::span<const Image> frames, uint64_t noise_key = 0);

  std::vector<Variable> variables() const;

  Variable pixels;       // float32 [patches, channels x frames x rows x columns]
  Variable places;       // int32 [patches, 2]: the row and column in its image.
  Variable image_mask;   // A Visibility for each patch, over its image.
  Variable window_mask;  // The same over its window.
  Variable entries;      // int32 [patches, 4]: the position table's nearest entries.
  Variable shares;       // float32 [patches, 4]: their bilinear weights.
  Variable noise;        // int64 [patches]
  Variable order;        // int32 [cells]: where each cell lies, since a window's are together.

 private:
  void add_patch(std::span<const Image> frames, int32_t row, int32_t column);
  void add_position(ImageSize size, int32_t row, int32_t column);

  const VisionSpec& spec_;
  std::vector<float> levels_;  // For each channel and byte.
  int32_t used_ = 0;           // Patches.
};

}  // namespace proa
