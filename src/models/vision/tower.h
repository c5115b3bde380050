// The vision tower of a vision-language model.
#pragma once

#include "models/layers/block.h"
#include "models/vision/patches.h"

namespace proa {

// A vision transformer and its aligners. Its blocks are the decoder's, under other masks.
class Tower {
 public:
  // Declares the parameters, without values.
  Tower(const VisionSpec& spec, Modules& modules);

  // Returns each of the tower's outputs, [cells, decoder width], in the images' reading order.
  Tensors operator()(const Patches& patches, bool training = false) const;

 private:
  using Step = std::function<Tensor(const Tensor& x, const Tensor& noise)>;

  // `width` is that of the step's input, and becomes that of its result.
  Step declare(const AlignerStep& step, const Scope& scope, int64_t& width) const;
  Tensor embed(const Patches& patches, const Tensor& noise) const;

  const VisionSpec& spec_;
  const Linear* projection_ = nullptr;  // The patch embedding is this layer, or else kernel_.
  const Parameter* kernel_ = nullptr;
  const Parameter* bias_ = nullptr;
  const Parameter* positions_ = nullptr;
  std::optional<Norm> embedding_norm_;
  std::vector<Block> blocks_;
  std::vector<std::vector<Step>> outputs_;
};

}  // namespace proa
