#pragma once

#include "train/tasks/tally.h"
#include "train/trainer.h"

// Training and scoring classifiers and taggers. The recipe is one from as_task_recipe().
namespace proa {

struct TaskScore {
  Score score;  // Its loss is the mean over labels, and its trained tokens are their number.
  LabelTally tally;
};

// One row's label, or the tags of its words, and the model's.
struct RowAnswer {
  std::string place;
  double loss = 0;  // Summed over the labels.
  std::vector<std::string> labels, answers;
};
using AnswerVisitor = std::function<void(const RowAnswer&)>;

void train_task(const Recipe& recipe, const TrainingHooks& hooks);
TaskScore evaluate_task(const Recipe& recipe, const AnswerVisitor& visit = {});

}  // namespace proa
