#include "train/job.h"

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "train/sources.h"

namespace proa {
namespace {

Truncation truncation_of(TruncationStrategy strategy) {
  if (strategy == TruncationStrategy::left) return Truncation::left;
  return strategy == TruncationStrategy::right ? Truncation::right : Truncation::drop;
}

}  // namespace

Job::Job(Recipe settings, ModelParts parts)
    : recipe(std::move(settings)),
      source(locate_model(recipe.model_name_or_path, recipe.lora_path, parts)) {}

fs::path Job::tokenizer_folder() const {
  if (!recipe.tokenizer_name_or_path.empty()) {
    return resolve_model(recipe.tokenizer_name_or_path, ModelParts::tokenizer);
  }
  return source.tokenizer_folder();
}

const ChatEncoder& Job::encoder() {
  if (!encoder_) {
    const fs::path folder = tokenizer_folder();
    // Documents need no template, so a model that lacks one is not told so.
    const bool needs_none = recipe.stage == Stage::pt && recipe.chat_template.empty();
    encoder_.emplace(Tokenizer::load(folder),
                     choose_template(folder, needs_none ? "plain" : recipe.chat_template));
  }
  return *encoder_;
}

std::optional<std::string> Job::chat_template() {
  if (!has_conversations_ && recipe.chat_template.empty()) return std::nullopt;
  return encoder().chat_template().source();
}

Dataset Job::whole_train_data() {
  return load(training_files(recipe),
              recipe.input_dir.empty() ? recipe.train_dataset_type : std::vector<std::string>(),
              "train");
}

Dataset Job::train_data() {
  const Arrangement arrangement = training_arrangement(recipe, max_seq_len());
  Splits splits = arrange(whole_train_data(), arrangement);
  log_arrangement(splits, arrangement);
  held_out_ = std::move(splits.held_out);
  return std::move(splits.kept);
}

Dataset Job::eval_data() {
  Dataset data;
  if (recipe.eval_dataset_path.empty() && holds_out_rows(recipe)) {
    if (!held_out_) train_data();
    data = *std::exchange(held_out_, std::nullopt);
  } else {
    data = arrange(load(recipe.eval_dataset_path, recipe.eval_dataset_type, "eval"),
                   plain_arrangement(recipe, max_seq_len()))
               .kept;
  }
  data.first_identity = int64_t{1} << 62;
  return data;
}

int64_t Job::max_seq_len() const {
  const int64_t positions = describe(Config::read(source.folder / "config.json")).longest_row;
  return positions > 0 ? std::min(recipe.max_seq_len, positions) : recipe.max_seq_len;
}

Dataset Job::load(const std::vector<std::string>& paths, const std::vector<std::string>& types,
                  std::string_view split) {
  if (paths.empty()) throw InputError("there is no {0} data; set {0}_dataset_path", split);
  const DecoderSpec spec = describe(Config::read(source.folder / "config.json"));
  Dataset dataset = load_dataset({.paths = paths,
                                  .types = types,
                                  .max_seq_len = max_seq_len(),
                                  .truncation = truncation_of(recipe.truncation_strategy),
                                  .vocab_size = spec.vocabulary,
                                  .pairs = recipe.stage == Stage::dpo,
                                  .share_prompts = allows_forks(spec),
                                  .max_prompt_len = recipe.max_prompt_len,
                                  .documents = recipe.stage == Stage::pt},
                                 [this]() -> const ChatEncoder& { return encoder(); });
  log_report(dataset, split);
  has_conversations_ |= dataset.report.conversations.count > 0;
  return dataset;
}

Job open_job(const Recipe& recipe) {
  return {recipe, recipe.continue_training ? ModelParts::all : ModelParts::tokenizer};
}

Weights weights_of(const Recipe& recipe) {
  return recipe.continue_training ? Weights::stored : Weights::random;
}

}  // namespace proa
