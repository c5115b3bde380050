// A recipe's model and data, as training, evaluation and planning all open them.
#pragma once

#include "data/dataset.h"
#include "models/model.h"
#include "train/objective.h"

namespace proa {

// Finds the model that a recipe names, and reads its data.
class Job {
 public:
  // Finds or downloads as much of the model as is asked for.
  Job(Recipe settings, ModelParts parts);

  // For a classifier, reads the training data and chooses the head: the model's own if that has
  // every label, and otherwise a new one. A reward model's needs no data. For a model that
  // predicts tokens, it only finds whether an optional vision tower is needed. Without this call,
  // reading data that the model has no head for is an error.
  void fit_head_to_data();

  // The objective for the recipe's stage and the model's task.
  const ObjectiveKind& objective() const { return objective_for(recipe, task_); }

  // The kind of rows that the objective takes.
  RowKind row_kind() const { return *objective().rows_for(recipe, task_); }

  // Opens the model, adds the recipe's adapter, if any, and marks what is trained (tuning.cpp).
  std::unique_ptr<Model> open_for_training(Weights weights) const;

  // Returns the rows of an epoch, packed and mixed.
  Dataset train_data();

  // Returns the rows of eval_dataset_path, or else those held out of the training data.
  Dataset eval_data();

  // Returns those rows as prompts, for a model to answer. They need no reply.
  Dataset eval_prompts();

  // The training files as they are read: no document is cut, and nothing is held out.
  std::shared_ptr<const Corpus> train_corpus();

  // A sentence for each thing that happened to rows so far, such as being dropped.
  const std::vector<std::string>& notes() const { return notes_; }

  // The folder of the recipe's tokenizer, or else of the model's.
  fs::path tokenizer_folder() const;

  // The tokenizer and the chat template. They are loaded on first use, since pre-tokenized rows
  // need neither.
  const ChatEncoder& chat_encoder();
  bool has_chat_encoder() const { return encoder_.has_value(); }

  // Returns the text of the chat template to save with the result, or nothing if the model's own
  // files can stay as they are.
  std::optional<std::string> chat_template();

  const Recipe recipe;
  ModelSource source;

 private:
  RowOptions options_for(std::string_view split, RowKind kind) const;
  Dataset eval_rows(RowKind kind);
  std::shared_ptr<Corpus> load(std::vector<DataSource> sources, std::string_view split,
                               RowKind kind);
  std::shared_ptr<const Corpus> with_targets(std::shared_ptr<Corpus> corpus) const;
  int64_t max_seq_len() const;

  Task task_;
  bool lacks_head_ = false;  // The head is a placeholder until the data is read.
  std::shared_ptr<Corpus> train_corpus_;
  std::optional<ChatEncoder> encoder_;
  std::optional<Dataset> held_out_;
  std::vector<std::string> notes_;
  bool has_conversations_ = false;
  bool needs_repair_ = false;
};

// Opens a job, and fetches the model's weights unless the recipe starts from random ones.
Job open_job(const Recipe& recipe);

// Whether the recipe starts from stored or from random weights.
Weights weights_of(const Recipe& recipe);

}  // namespace proa
