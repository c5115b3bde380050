// The trainer in its caller's process, behind training::train and Python's proa.train.
#pragma once

#include "proa/training.h"
#include "train/caller.h"

namespace proa::training {

// What the caller adds to a recipe.
struct Session {
  Extensions extensions;  // Without a loss.
  Ask ask;                // If set, it is asked as a process's caller is.
  std::function<Tensor(const MicroBatch&)> loss;
  std::function<void(const Json& line, const pretrained::Model&)> on_metrics;
  std::function<bool()> should_stop;
};

// Runs a recipe on one rank, until its end or a stop.
void train_here(const std::vector<std::string>& arguments, Session session);

}  // namespace proa::training
