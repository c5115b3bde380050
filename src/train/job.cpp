#include "train/job.h"

#include "core/log.h"
#include "models/adapter.h"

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

std::unique_ptr<Model> Job::open_for_training(Weights weights) const {
  const bool wants_lora = recipe.fine_tuning == FineTuning::lora;
  if (!wants_lora && !source.adapter.empty()) {
    throw InputError("{} is an adapter, but fine_tuning is full; merge it first with proa export",
                     source.adapter.string());
  }
  auto model = std::make_unique<Model>(source, weights);
  if (model->lora) {
    inform("continuing the adapter in {}, with its own rank, alpha, dropout and targets",
           source.adapter.string());
  } else if (wants_lora) {
    add_adapter(*model, {recipe.lora_rank, recipe.lora_alpha, recipe.lora_dropout, recipe.rslora,
                         recipe.lora_target});
  }
  model->make_trainable();
  return model;
}

fs::path Job::tokenizer_folder() const {
  if (!recipe.tokenizer_name_or_path.empty()) {
    return resolve_model(recipe.tokenizer_name_or_path, ModelParts::tokenizer);
  }
  return source.tokenizer_folder();
}

const ChatEncoder& Job::encoder() {
  if (!encoder_) {
    const fs::path folder = tokenizer_folder();
    encoder_.emplace(Tokenizer::load(folder), choose_template(folder, recipe.chat_template));
  }
  return *encoder_;
}

std::optional<std::string> Job::chat_template() {
  if (!has_conversations_ && recipe.chat_template.empty()) return std::nullopt;
  return encoder().chat_template().source();
}

Dataset Job::load(const std::vector<std::string>& paths, const std::vector<std::string>& types,
                  std::string_view split) {
  if (paths.empty()) throw InputError("there is no {0} data; set {0}_dataset_path", split);
  const DecoderSpec spec = describe(Config::read(source.folder / "config.json"));
  const int64_t positions =
      spec.learned_positions > 0 ? spec.learned_positions : recipe.max_seq_len;
  Dataset dataset = load_dataset({.paths = paths,
                                  .types = types,
                                  .max_seq_len = std::min(recipe.max_seq_len, positions),
                                  .truncation = truncation_of(recipe.truncation_strategy),
                                  .vocab_size = spec.vocabulary},
                                 [this]() -> const ChatEncoder& { return encoder(); });
  log_report(dataset, split);
  has_conversations_ |= dataset.report.conversations.count > 0;
  return dataset;
}

}  // namespace proa
