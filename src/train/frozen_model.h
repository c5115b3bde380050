// A frozen model, such as a teacher or a reference, that runs in the trained model's programs.
#pragma once

#include "train/objective.h"

namespace proa {

// It reads each micro-batch as the trained model does, so it serves for rows that are made during
// the run too. Its activations are freed as they are used, and count in the memory plan.
class FrozenModel {
 public:
  // Opens the model, and shares with `trained` each stored weight that the two have in common.
  FrozenModel(const ModelSource& source, Weights weights, const Model& trained);

  // Gives values to the parameters that no file has as they are. Call it before any program runs.
  void initialize(uint64_t seed) const { model_.initialize(seed); }

  // Traces its body on the micro-batch of the trained model's pass, without dropout, and gives the
  // result to `use`.
  Tensor with_pass(const ForwardPass& pass,
                   const std::function<Tensor(const ForwardPass&)>& use) const;

  const Model& model() const { return model_; }

  // The memory that it adds to the trained model's.
  int64_t bytes() const { return bytes_; }

  // A hash of its weights, with any adapter's.
  std::string fingerprint() const;

 private:
  Model model_;
  int64_t bytes_ = 0;
};

// How a second model is to be opened beside this one: only assumed, if this one is only planned.
Weights weights_beside(const Model& trained, const Recipe& recipe);

}  // namespace proa
