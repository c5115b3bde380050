// The recipe's `metrics`: scores of the replies that a model generates to the evaluation's prompts.
#pragma once

#include "data/dataset.h"
#include "train/generator.h"
#include "train/objective.h"

namespace proa {

// Answers the prompts, and adds each metric's mean to `score`. Returns false if `should_stop` held.
bool reply_metrics(const Recipe& recipe, Generator& generator, const Dataset& prompts, Score& score,
                   const std::function<bool()>& should_stop);

}  // namespace proa
