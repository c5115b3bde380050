// The recipe's `metrics`: scores of the replies that a model generates to the evaluation's prompts.
#pragma once

#include "data/dataset.h"
#include "train/generator.h"
#include "train/objective.h"

namespace proa {

// Answers a data set's prompts with a model's current weights, and scores the replies.
class ReplyMetrics {
 public:
  // Throws InputError for a metric, or a row, that cannot be scored. All arguments must outlive
  // this.
  ReplyMetrics(const Recipe& recipe, Generator& generator, const Dataset& prompts,
               const ProcessGroup& group = ProcessGroup::alone());

  // The predictions for the rows from `first` to before `end`, as in score/predictions.h, or
  // nothing if `should_stop` held. Throws StepError if a scorer fails.
  std::optional<std::vector<Json>> predict(int64_t first, int64_t end,
                                           const std::function<bool()>& should_stop = {});

  // The same for all rows.
  std::optional<std::vector<Json>> predict_all(const std::function<bool()>& should_stop = {});

  // Adds the metrics over all rows to `score`. Returns false if `should_stop` held.
  bool add_to(Score& score, const std::function<bool()>& should_stop);

 private:
  std::vector<Json> scored(std::span<const Reply> replies) const;

  const Recipe& recipe_;
  Generator& generator_;
  const Dataset& prompts_;
  const ProcessGroup& group_;
  std::vector<Scorer> scorers_;
};

// Gives a score each metric's mean, a table, and the summary as its report `replies`.
void add_reply_summary(std::span<const Json> predictions, Score& score);

}  // namespace proa
