#pragma once

#include "models/layers/block.h"
#include "models/vision/patches.h"

namespace proa {

// A vision transformer and its aligners. Its blocks are the decoder's, under other masks.
class Tower {
 public:
  // Declares the parameters, without values.
  Tower(const VisionSpec& spec, Modules& modules);

  // What each outlet gives for the cells, in the images' reading order: [cells, decoder width].
  Tensors operator()(const Patches& patches, bool training = false) const;

 private:
  using Step = std::function<Tensor(const Tensor& x, const Tensor& noise)>;

  // `width` is that of the step's input, and becomes that of its result.
  Step declare(const AlignerStep& step, const Scope& scope, int64_t& width) const;
  Tensor embed(const Patches& patches, const Tensor& noise) const;

  const VisionSpec& spec_;
  const Linear* projection_ = nullptr;  // Or a convolution:
  const Parameter* kernel_ = nullptr;
  const Parameter* bias_ = nullptr;
  const Parameter* positions_ = nullptr;
  std::vector<Block> blocks_;
  std::vector<std::vector<Step>> outlets_;
};

}  // namespace proa
