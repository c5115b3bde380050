// A run's questions to the program that started it, such as Python. Each question and each answer
// is a JSON object:
//
//   "ask"      With                      The answer has
//   setup                                rewards (the names of its functions), shows_progress
//   reward     name, arguments, seconds  rewards (numbers, nulls, "nan" or "inf"); or error, and
//                                        may_retry, which is false after a timeout
//   progress   step, steps, loss         nothing
#pragma once

#include "train/train.h"

namespace proa {

using Ask = std::function<Json(const Json& question)>;

// Connects to the abstract Unix socket that PROA_CALLER names, which takes a question on each line.
// Gives nothing if the variable is unset.
Ask connect_to_caller();

// Adds the caller's reward functions and its progress bar to a run.
void serve_caller(const Ask& ask, const Recipe& recipe, TrainingHooks& hooks,
                  Extensions& extensions);

}  // namespace proa
