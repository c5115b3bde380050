#pragma once

#include "data/dataset.h"
#include "models/model.h"
#include "recipe/recipe.h"

namespace proa {

// The files behind a recipe.
class Job {
 public:
  // Finds or downloads as much of the model as is asked for.
  Job(Recipe settings, ModelParts parts);

  // The model with the recipe's adapter, if any, ready to be initialized.
  std::unique_ptr<Model> open_for_training(Weights weights) const;

  Dataset train_data() {
    return load(recipe.train_dataset_path, recipe.train_dataset_type, "train");
  }
  Dataset eval_data() { return load(recipe.eval_dataset_path, recipe.eval_dataset_type, "eval"); }

  fs::path tokenizer_folder() const;

  // Loaded when first needed: pre-tokenized rows need no tokenizer.
  const ChatEncoder& encoder();
  bool has_encoder() const { return encoder_.has_value(); }

  // The source of the template that the data went through, or that the recipe names.
  std::optional<std::string> chat_template();

  const Recipe recipe;
  const ModelSource source;

 private:
  Dataset load(const std::vector<std::string>& paths, const std::vector<std::string>& types,
               std::string_view split);

  std::optional<ChatEncoder> encoder_;
  bool has_conversations_ = false;
};

// With the model's weights, unless the recipe starts from random ones.
Job open_job(const Recipe& recipe);
Weights weights_of(const Recipe& recipe);

}  // namespace proa
