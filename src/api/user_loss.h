// Puts a user's loss into the trainer's programs.
#pragma once

#include <list>

#include "proa/training.h"
#include "train/objective.h"

namespace proa::training {

// The loss is traced on placeholders, so that reading a value is an error and not a wrong number.
// The trainer's programs read only variables, so each state that the loss reads gets one.
class UserLoss {
 public:
  explicit UserLoss(std::function<Tensor(const MicroBatch&)> loss) : loss_(std::move(loss)) {}

  // A micro-batch's summed loss.
  Tensor operator()(const ForwardPass& pass);

  // Passes on what has since been assigned to those states.
  void follow_states();

 private:
  struct Mirror {
    State state;
    Variable variable;
    Tensor copied;
  };

  Tensor variable_for(const State& state);

  std::function<Tensor(const MicroBatch&)> loss_;
  std::list<Mirror> mirrors_;
};

}  // namespace proa::training
