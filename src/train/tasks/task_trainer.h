#pragma once

#include "train/tasks/tally.h"
#include "train/trainer.h"

// Training and scoring classifiers and taggers. The recipe is one from as_task_recipe().
namespace proa {

struct TaskScore {
  Score score;  // Its loss is the mean over labels, and its trained tokens are their number.
  LabelTally tally;
};

void train_task(const Recipe& recipe, const TrainingHooks& hooks);
TaskScore evaluate_task(const Recipe& recipe);

}  // namespace proa
