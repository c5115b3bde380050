// What training minimizes. Each objective is one file in objectives/, which the build finds.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "data/dataset.h"
#include "engine/compiler/options.h"
#include "models/batch.h"
#include "models/model.h"
#include "recipe/recipe.h"

namespace proa {

// The examples of a batch.
using Rows = std::span<const Example* const>;

// Metrics other than the loss, by their names in metrics.jsonl.
using Metrics = std::vector<std::pair<std::string, double>>;

// The loss and the metrics of a batch, or of a whole data set.
struct Score {
  double loss = 0;
  Metrics metrics;
  int64_t tokens = 0;
  int64_t trained_tokens = 0;           // The labels that the loss counts.
  std::shared_ptr<const Json> samples;  // A list of what the model generated, for the log.
  std::string table;                    // For a terminal, such as a confusion matrix.

  // Only an evaluation has the rest.
  std::shared_ptr<const Json> reports;         // An object. A run writes each member as NAME.json.
  std::function<Json(size_t row)> row_report;  // If the objective scores each row by itself.
};

// Why a batch is run.
enum class Purpose {
  learn,
  score,
  prepare,    // It is about to be learnt, by an objective that scores_first().
  companion,  // It runs through the companion model, and the objective keeps the results.
};

// One micro-batch's pass through the body, as it is traced.
struct ForwardPass {
  const Network& network;
  const Batch& batch;
  const Tokens& tokens;
  Tensor states;  // The body's outputs.
  bool is_training;
  int64_t most_labelled;  // A bound on the tokens that have a label, or 0 for none.

  // [tokens]: the log-probability of each token's target, or 0 where it has none.
  Tensor log_probs() const;

  // A classifier's logits: [rows or tokens, labels].
  Tensor logits() const { return network.outputs(states, tokens); }
};

// A frozen model that scores all the data before the first step, and is then released. It suits an
// objective that keeps a few numbers for each row; for any other there is FrozenModel.
struct Companion {
  std::optional<ModelSource> source;  // If unset, the trained model as the run begins.
};

class FrozenModel;
class Generator;
struct Scorer;

// What a run lends to its objective.
struct RunContext {
  std::vector<const Dataset*> data;  // The training rows and those of evaluations, as it has them.
  Generator* generator;              // Null unless the recipe generates.
  std::span<const Scorer> rewards;
  const CompileOptions* options;
  ProcessGroup* group;
};

// The file in a checkpoint that Objective::save() may write.
inline constexpr const char* kObjectiveFile = "objective.json";

// A batch could not be made, but the weights are sound. A run saves a checkpoint before it stops.
class StepError : public Error {
 public:
  using Error::Error;
};

// Computes a batch's loss, in a way that does not depend on its split into micro-batches.
class Objective {
 public:
  virtual ~Objective() = default;

  // Whether an example may be a pair whose two replies share their prompt.
  virtual bool takes_forks() const { return false; }

  // The frozen model that this objective needs, if any.
  virtual std::optional<Companion> companion() const { return std::nullopt; }

  // Whether neighbouring examples with one identity have one prompt, which is then computed once.
  virtual bool shares_prompts() const { return false; }

  // Whether a program's shape has a bound on its labels on every device:
  // ForwardPass::most_labelled.
  virtual bool needs_label_bound() const { return false; }

  // The frozen model that trace() runs beside the trained one, if any.
  virtual const FrozenModel* frozen_model() const { return nullptr; }

  // A run calls this once, before any batch. The planner does not.
  virtual void attach(const RunContext& /*context*/) {}

  // These write and read what a resumed run needs of the objective after this step, if anything.
  virtual void save(int64_t /*step*/, const fs::path& /*checkpoint*/) const {}
  virtual void restore(int64_t /*step*/, const fs::path& /*checkpoint*/) {}

  // The examples of a step, given those that the sampler drew, or with step 0 those of an
  // evaluation. An objective that learns from the model's own samples makes them here.
  virtual std::vector<Example> examples_for(int64_t /*step*/, std::vector<Example> drawn) {
    return drawn;
  }

  // Whether a batch needs a forward pass of its own before training, as the loss couples its rows.
  virtual bool scores_first() const { return false; }

  // What the network runs for the batch that has begun: an example for each row. Without a backward
  // pass, that may be up to most_growth() times as long as the longest row.
  virtual Rows rows_to_run(Rows rows) { return rows; }
  virtual int64_t most_growth() const { return 1; }

  // Starts a batch, and each of its micro-batches.
  virtual void begin(Rows rows, Purpose purpose) = 0;
  virtual void begin_micro_batch() {}

  // A micro-batch's share of the loss. Adds to `sums` the updates that the objective reads later.
  virtual Tensor trace(const ForwardPass& pass, Updates& sums) = 0;

  // The runner calls this after a micro-batch that had no backward pass. `rows` are its indices in
  // the batch.
  virtual void end_micro_batch(const Batch& /*batch*/, std::span<const int64_t> /*rows*/) {}

  // Starts to copy what end() reads to the host, without waiting for it.
  virtual void prefetch() const = 0;

  // The loss and the metrics, after the last micro-batch, over the rows of all ranks.
  virtual Score end(const ProcessGroup& group) = 0;
};

// The base of objectives whose loss is a mean over the batch's labels.
class MeanLoss : public Objective {
 public:
  void begin(Rows rows, Purpose purpose) override;
  void begin_micro_batch() override;
  Tensor trace(const ForwardPass& pass, Updates& sums) final;
  void prefetch() const override { losses_.node().values[0]->prefetch(); }
  Score end(const ProcessGroup& group) override;

 protected:
  // The sum of a micro-batch's losses.
  virtual Tensor summed_loss(const ForwardPass& pass, Updates& sums) = 0;

 private:
  void collect();

  // Each micro-batch leaves its loss in a slot, so that the host need not wait for it.
  static constexpr int32_t kSlots = 256;
  Variable slot_{{DType::i32, {1}}};
  Variable losses_{{DType::f32, {kSlots}}};
  Variable label_weight_{TensorType()};
  int32_t used_ = 0;
  int64_t labels_ = 0;
  double total_ = 0;
};

// What is known of an objective before there is a model. A file in objectives/ defines one, in the
// namespace `objectives` and under the file's name.
struct ObjectiveKind {
  // The rows that it takes for this recipe and task, or nothing if it is not the one for them.
  std::optional<RowKind> (*rows_for)(const Recipe& recipe, Task task);

  // Makes it for batches of up to `most_rows`. Throws InputError if the model does not suit.
  std::unique_ptr<Objective> (*make)(const Recipe& recipe, const Model& model, int64_t most_rows);

  // The examples that a step makes of each row that it draws, and the steps that use one draw.
  struct Reuse {
    int64_t examples = 1;
    int64_t steps = 1;
  };
  Reuse (*reuse)(const Recipe& recipe) = [](const Recipe&) { return Reuse(); };

  bool keeps_dropout = true;     // Training applies dropout, unless the recipe says otherwise.
  bool scores_in_chunks = true;  // A data set may be scored in chunks, and the losses averaged.
  bool has_row_reports = false;  // A classifier's evaluations have Score::reports and a row_report.
  bool has_perplexity = false;   // The loss is a mean cross-entropy of tokens.
};

// The objective for a recipe and a task. Throws InputError if there is none.
const ObjectiveKind& objective_for(const Recipe& recipe, Task task);

// Makes the recipe's objective for a model, and for batches of up to `most_rows`.
std::unique_ptr<Objective> make_objective(const Recipe& recipe, const Model& model,
                                          int64_t most_rows);

// Whether training applies the model's own dropout.
bool applies_dropout(const Recipe& recipe, Task task);

}  // namespace proa
