// A model with its data and its optimizer: all that a run needs in order to take steps.
#pragma once

#include "train/checkpoint/checkpoints.h"
#include "train/extensions.h"
#include "train/job.h"
#include "train/plan/plan.h"
#include "train/reply_metrics.h"
#include "train/sampler.h"
#include "train/schedule.h"
#include "train/train_step.h"

namespace proa {

// Trains every kind of model, with any objective and layout. The loop in loop.h decides when it
// steps, evaluates and saves.
class Trainer {
 public:
  // Reads the data and opens the model. No weight is read yet.
  Trainer(const Recipe& given, ProcessGroup& ranks, Extensions extensions = {});

  // Plans the memory and gives the weights their first values. The run may then go on from one of
  // these checkpoints, which come newest first.
  void prepare(const std::vector<Checkpoint>& checkpoints);

  // Readies the first step, and runs the objective's companion if it has one. Call it after the
  // weights have been restored from `checkpoint`, which may be null.
  void begin(const Checkpoint* checkpoint);

  // What a step measured.
  struct StepResult {
    Score score;
    double gradient_norm = 0;    // Before clipping.
    double earlier_seconds = 0;  // The time that the companion spent on this step's rows.
  };

  // Takes one step. The weights stay as they were unless the loss and the norm are finite.
  StepResult take_step(int64_t step, double learning_rate);

  // Scores the evaluation data. Gives nothing if `should_stop` held.
  std::optional<Score> evaluate(const std::function<bool()>& should_stop);

  // Renews the weights' working copies. Call it when the weights have been replaced after begin().
  void refresh_weights() const;

  // What the model card says of the run.
  CardFacts card() const;

  // What a Score's tokens are: "tokens" or "images".
  std::string_view unit() const;

  const ObjectiveKind& objective_kind() const { return job_.objective(); }
  Model& model() { return *model_; }
  const CompileOptions& options() const { return options_; }
  const Device& device() const { return *options_.device; }
  const Recipe& recipe() const { return recipe_; }
  const Schedule& schedule() const { return schedule_; }
  const Optimizer& optimizer() const { return optimizer_; }
  const SavedParts& saved_parts() const { return saved_parts_; }
  uint64_t eval_checksum() const { return recipe_.do_eval ? eval_data_.checksum() : 0; }
  ProcessGroup& group() { return group_; }
  RunFolder& folder() { return folder_; }

 private:
  Dataset open_train_data();
  Identity identity() const;
  Identity view_of_rank(const std::vector<Checkpoint>& checkpoints) const;
  Plan make_plan(const Workload& workload, int64_t earlier_tokens) const;
  void run_companion(const Companion& companion, const Checkpoint* checkpoint);

  ProcessGroup& group_;
  Extensions extensions_;
  Job job_;
  Recipe recipe_ = job_.recipe;
  std::unique_ptr<Model> model_;
  Dataset data_;
  Dataset eval_data_;
  Dataset eval_prompts_;  // Empty without metrics.
  Sampler sampler_;
  Schedule schedule_;
  std::unique_ptr<Objective> objective_;
  std::vector<double> companion_seconds_;  // By step.
  CompileOptions options_;
  Optimizer optimizer_;
  RunFolder folder_;
  SavedParts saved_parts_;
  Plan plan_;
  AttentionPattern scoring_pattern_;
  std::optional<Generator> generator_;
  std::optional<ReplyMetrics> reply_metrics_;
  std::optional<TrainStep> train_step_;
  std::optional<BatchRunner> scorer_;
};

}  // namespace proa
