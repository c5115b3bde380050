// The images of a micro-batch, for a vision-language model. A cell is a square of patches that
// becomes one token.
#pragma once

#include "data/example.h"
#include "models/vision/tower.h"

namespace proa {

// Rounds a count of image cells up to one that is compiled for, in a micro-batch of this many
// tokens. Tiles need no padding.
int64_t padded_cells(const ModelSpec& spec, int64_t cells, int64_t tokens);

// The inputs that images add to a Batch.
class BatchImages {
 public:
  BatchImages(const VisionSpec& spec, int64_t tokens, int64_t cells);

  void clear();

  // Adds the images among a row's tokens [begin, end), which start at the batch's token `first`.
  void add(const Example& row, int32_t begin, int32_t end, int32_t first, uint64_t noise_key);

  // Reads the pixels of all that were added, on all cores.
  void load();

  // Runs the tower, and gives the tokens its outputs and their M-RoPE positions.
  void encode(const Tower& tower, Tokens& tokens) const;

  std::vector<Variable> variables() const;
  const Variable& pixels() const { return patches_.pixels; }

 private:
  const VisionSpec& spec_;
  Patches patches_;
  Variable places_;  // A TokenPlace for each token.
  std::vector<ExampleImage> images_;
  std::vector<uint64_t> noise_keys_;
  int32_t used_ = 0;  // Cells.
};

}  // namespace proa
