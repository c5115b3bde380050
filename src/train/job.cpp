#include "train/job.h"

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "core/quiet.h"
#include "models/companions.h"
#include "models/families/registry.h"
#include "train/labelled_job.h"
#include "train/model_source.h"
#include "train/sources.h"

namespace proa {
namespace {

// The positions that the model was made for, or 0 if its config does not say.
int64_t context_length(const ModelSource& source) {
  constexpr std::string_view kKey = "max_position_embeddings";
  const Config config = source.config();
  if (const int64_t positions = describe(config).longest_row; positions > 0) return positions;
  return config.count(kKey, config.object("text_config").count(kKey, 0));
}

bool has_images(const Corpus& corpus) {
  for (const Corpus::File& file : corpus.files) {
    for (int64_t example = 0; example < file.store->size(); ++example) {
      if (!file.store->files_of(example).empty()) return true;
    }
  }
  return false;
}

}  // namespace

Job::Job(Recipe settings, ModelParts parts)
    : recipe(std::move(settings)), source(model_source(recipe, parts)) {
  lacks_head_ = needs_new_head(recipe, source);
  if (lacks_head_) source.head = stand_in_head(source);
  if (lacks_head_ && recipe.stage == Stage::rm) source.head->labels = reward_labels();
  task_ = source.task();
  check_task_keys(recipe, task_);
}

void Job::fit_head_to_data() {
  if (predicts_tokens(task_)) {
    // Only the rows tell whether such a model needs its tower.
    const auto vision = describe(source.config()).vision;
    if (vision && vision->processor.is_optional && row_kind() != RowKind::documents) train_corpus();
    return;
  }
  if (row_kind() == RowKind::reward_pairs) {
    if (std::exchange(lacks_head_, false)) source.head = reward_head(source, tokenizer_folder());
    return;
  }
  train_corpus_ = load(training_sources(recipe, row_kind()), "train", row_kind());
  const auto own = std::exchange(lacks_head_, false) ? std::nullopt : source.find_head();
  source.head = head_for(train_corpus_->report.labels, own, recipe, source, tokenizer_folder());
  task_ = source.task();
}

fs::path Job::tokenizer_folder() const {
  if (!recipe.tokenizer_name_or_path.empty() && !source.extended_tokenizer) {
    return resolve_model(recipe.tokenizer_name_or_path, ModelParts::tokenizer);
  }
  return source.tokenizer_folder();
}

const ChatEncoder& Job::chat_encoder() {
  if (!encoder_) {
    const fs::path folder = tokenizer_folder();
    if (row_kind() == RowKind::labelled || !describe(source.config()).is_causal)
      return encoder_.emplace(Tokenizer::load(folder), ChatTemplate::from_source("", "", folder),
                              folder);
    // Documents need no chat template, so a model may lack one.
    const bool needs_none = row_kind() == RowKind::documents && recipe.chat_template.empty() &&
                            !ChatTemplate::load(folder);
    encoder_.emplace(Tokenizer::load(folder),
                     choose_template(folder, needs_none ? "plain" : recipe.chat_template,
                                     recipe.enable_thinking),
                     folder);
  }
  return *encoder_;
}

std::optional<std::string> Job::chat_template() {
  if (!has_conversations_ && recipe.chat_template.empty() && recipe.enable_thinking)
    return std::nullopt;
  const fs::path folder = tokenizer_folder();
  const std::optional<ChatTemplate> own = ChatTemplate::load(folder);
  const std::string& repaired = chat_encoder().repaired_template().source();
  // A model that was trained with the repair keeps it, also when it is exported by the same recipe.
  const bool keeps_repair = needs_repair_ || (own && own->source() == repaired);
  const std::string& text = keeps_repair ? repaired : chat_encoder().chat_template().source();
  if (own && own->source() == text && fs::exists(folder / "additional_chat_templates"))
    return std::nullopt;
  return text;
}

std::shared_ptr<const Corpus> Job::train_corpus() {
  if (!train_corpus_)
    train_corpus_ = load(training_sources(recipe, row_kind()), "train", row_kind());
  return with_targets(train_corpus_);
}

Dataset Job::train_data() {
  const Arrangement arrangement = training_arrangement(recipe, row_kind(), max_seq_len());
  Splits splits = arrange(train_corpus(), arrangement);
  log_arrangement(splits, arrangement);
  held_out_ = std::move(splits.held_out);
  return std::move(splits.kept);
}

Dataset Job::eval_data() {
  return eval_rows(row_kind());
}

Dataset Job::eval_prompts() {
  return eval_rows(RowKind::prompts);
}

Dataset Job::eval_rows(RowKind kind) {
  const auto read = [&](std::vector<DataSource> sources, std::string_view split) {
    return arrange(with_targets(load(std::move(sources), split, kind)),
                   plain_arrangement(kind, max_seq_len()))
        .kept;
  };
  Dataset data;
  if (!names_eval_data(recipe) && holds_out_rows(recipe)) {
    if (!held_out_) train_data();
    data = *held_out_;
    if (kind != row_kind()) {
      const Quiet quiet;
      data = read(training_sources(recipe, row_kind()), "train").at_places_of(data);
    }
  } else {
    data = read(evaluation_sources(recipe, row_kind()), "eval");
  }
  return data.for_evaluation(
      recipe.eval_iters > 0 ? recipe.eval_iters * recipe.per_device_eval_batch_size : INT64_MAX);
}

int64_t Job::max_seq_len() const {
  const int64_t positions = describe(source.config()).longest_row;
  return positions > 0 ? std::min(recipe.max_seq_len, positions) : recipe.max_seq_len;
}

RowOptions Job::options_for(std::string_view split, RowKind kind) const {
  ModelSource with_tower = source;
  with_tower.shows_images = true;
  const ModelSpec spec = with_tower.spec();
  RowOptions options = row_options(recipe, kind, max_seq_len());
  options.vocab_size = spec.vocabulary;
  if (kind == RowKind::prompts && recipe.stage != Stage::grpo) options.max_prompt_len = INT32_MAX;
  if (options.kind == RowKind::labelled) options.labelled = labelled_options(recipe, source, spec);
  if (options.kind == RowKind::labelled || options.kind == RowKind::documents) return options;
  options.labelled.needs_class_token = !spec.is_causal;
  if (spec.vision && kind != RowKind::reward_pairs) options.images = spec.vision->processor;
  // A score must cover every row, so evaluation takes them whole as far as the model can.
  if (split == "eval" && options.truncation == Truncation::drop) {
    options.max_seq_len = std::max(options.max_seq_len, context_length(source));
    options.max_prompt_len = INT32_MAX;
  }
  options.share_prompts = spec.is_causal && allows_forks(spec, options.max_seq_len);
  return options;
}

std::shared_ptr<const Corpus> Job::with_targets(std::shared_ptr<Corpus> corpus) const {
  if (predicts_tokens(task_)) return corpus;
  if (row_kind() == RowKind::reward_pairs) {
    if (!lacks_head_) return corpus;
    throw InputError("{} is no reward model; train it first", recipe.model_name_or_path);
  }
  for (const Corpus::File& file : corpus->files) {
    const Task wanted = task_of(file.store->report().labels, medium_of(task_));
    if (wanted == task_ && !lacks_head_) continue;
    throw InputError("{}: its rows are for {}, but {} has no head for that{}", file.path,
                     name_of(wanted), recipe.model_name_or_path,
                     train_corpus_ && !lacks_head_ ? "" : "; train it first");
  }
  corpus->encode_labels(source.find_head()->labels);
  return corpus;
}

std::shared_ptr<Corpus> Job::load(std::vector<DataSource> sources, std::string_view split,
                                  RowKind kind) {
  if (sources.empty()) throw InputError("there is no {0} data; set {0}_dataset_path", split);
  for (DataSource& each : sources) each.mapping = with_remembered_columns(each.mapping, source);
  const RowOptions options = options_for(split, kind);
  auto corpus = load_corpus(
      std::move(sources), options, [this]() -> const ChatEncoder& { return chat_encoder(); },
      cache_options(recipe));
  if (const Tally& lost = corpus->report.too_long;
      split == "eval" && options.kind != RowKind::labelled && lost.count > 0) {
    throw InputError(
        "{}: {} of {} evaluation rows cannot be scored within {} tokens; remove them, or set "
        "truncation_strategy=left",
        lost.first_places.front(), lost.count, corpus->report.rows, options.max_seq_len);
  }
  source.shows_images |= options.images && has_images(*corpus);
  needs_repair_ |= corpus->report.repaired.count > 0;
  for (const std::string& sentence : describe_tallies(corpus->report, options))
    notes_.push_back(fmt::format("{}: {}", split, sentence));
  log_report(corpus->report, options, split);
  has_conversations_ |= corpus->report.conversations.count > 0;
  return corpus;
}

Job open_job(const Recipe& recipe) {
  return {recipe, recipe.continue_training ? ModelParts::all : ModelParts::tokenizer};
}

Weights weights_of(const Recipe& recipe) {
  return recipe.continue_training ? Weights::stored : Weights::random;
}

}  // namespace proa
