// The state of 8-bit AdamW.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "engine/ops/adamw.h"

namespace proa {

// The variables that hold a tensor's CodedMoments (engine/ops/adamw_8bit.h).
class ByteMoments {
 public:
  // Makes the moments of a tensor, unless it is small or cannot be cut into blocks.
  static std::optional<ByteMoments> for_shape(const Shape& shape);

  // Takes one step, which updates the weight and these moments.
  Updates step(const Variable& weight, const Tensor& gradient, const AdamFactors& factors,
               const Tensor& dither, const AdamSettings& settings) const;

  // The dither of a step: from 0 to 1, and evenly spread over any run of steps.
  static float dither_at(int64_t step);

  // The codes and scales, by their names in a checkpoint.
  std::map<std::string, Variable> state() const;

 private:
  ByteMoments(int64_t blocks, int64_t block);

  Variable mean_codes_, mean_scales_, variance_codes_, variance_scales_;
};

}  // namespace proa
