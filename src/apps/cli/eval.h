// Prints what an evaluation found.
#pragma once

#include "train/train.h"

namespace proa {

// Prints a line of JSON, or text. A loss that is not a number is left out.
void print_evaluation(const Evaluation& score, bool as_json);

}  // namespace proa
