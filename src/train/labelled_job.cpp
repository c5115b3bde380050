#include "train/labelled_job.h"

#include <algorithm>

#include "core/log.h"
#include "data/rows/labelled_rows.h"
#include "generate/speech/rules.h"
#include "io/hub/datasets.h"
#include "models/companions.h"
#include "models/families/registry.h"
#include "recipe/keys.h"
#include "text/lookalikes.h"
#include "text/tokenizer/named_tokens.h"
#include "text/tokenizer/tokenizer_json.h"
#include "train/sources.h"

namespace proa {
namespace {

constexpr int64_t kFewRows = 16;  // So few may well have a class each.

std::optional<ProblemType> given_problem(const Recipe& recipe) {
  if (recipe.problem_type.empty()) return std::nullopt;
  return problem_types().at(recipe.problem_type);
}

std::optional<int64_t> padding_token(const fs::path& tokenizer_folder) {
  const NamedTokens named = read_named_tokens(tokenizer_folder);
  const auto found = named.find("pad_token");
  if (found == named.end() || !found->second) return std::nullopt;
  return Tokenizer::load(tokenizer_folder).token_to_id(*found->second);
}

void check_new_labels(const LabelSet& labels) {
  if (labels.problem == ProblemType::regression) return;
  if (labels.problem == ProblemType::single_label && labels.size() < 2) {
    throw InputError("train_dataset_path: the only label is \"{:.80}\"; a model needs two",
                     labels.names[0]);
  }
  for (const auto& [one, other] : lookalikes(labels.names))
    warn("\"{}\" and \"{}\" are taken as two labels", one, other);
}

}  // namespace

bool needs_new_head(const Recipe& recipe, const ModelSource& source) {
  const std::optional<HeadChoice> own = source.find_head();
  if (!own || own->task == Task::embedding) return true;
  if (recipe.stage == Stage::rm && medium_of(own->task) == Medium::text)
    return own->task != Task::text_classification || own->labels.size() != 1;
  if (own->task != Task::text_generation || recipe.stage != Stage::sft) return false;
  const bool trains = !recipe.train_dataset_path.empty();
  const auto& paths = trains ? recipe.train_dataset_path : recipe.eval_dataset_path;
  const DatasetUse use = trains ? DatasetUse::training : DatasetUse::evaluation;
  return given_problem(recipe) ||
         (!paths.empty() &&
          has_labelled_texts(resolve_dataset(paths[0], use), row_mapping(recipe)));
}

HeadChoice stand_in_head(const ModelSource& source) {
  if (!source.adapter.empty()) {
    throw InputError(
        "{} is an adapter without a classifier's head; merge it first with proa export",
        source.adapter.string());
  }
  const bool takes_images = family_of(source.config()).does(Task::image_classification);
  return {takes_images ? Task::image_classification : Task::text_classification,
          {.names = {"LABEL_0", "LABEL_1"}},
          true};
}

LabelSet reward_labels() {
  return {ProblemType::regression, {"LABEL_0"}};
}

// As in TRL, EOS stands in for a padding token that the tokenizer lacks.
HeadChoice reward_head(const ModelSource& source, const fs::path& tokenizer_folder) {
  HeadChoice head{Task::text_classification, reward_labels(), true};
  if (family_of(source.config()).does(Task::text_generation) &&
      has_tokenizer_json(tokenizer_folder)) {
    head.padding_id = padding_token(tokenizer_folder);
    if (!head.padding_id) head.padding_id = Tokenizer::load(tokenizer_folder).eos_id();
  }
  inform("the model gets a new head, with one output for the reward");
  return head;
}

Task task_of(const LabelSurvey& labels, Medium medium) {
  if (medium == Medium::image) return Task::image_classification;
  return labels.tagged_rows > 0 ? Task::token_classification : Task::text_classification;
}

HeadChoice head_for(const LabelSurvey& labels, const std::optional<HeadChoice>& own,
                    const Recipe& recipe, const ModelSource& source,
                    const fs::path& tokenizer_folder) {
  std::optional<ProblemType> problem = given_problem(recipe);
  const Task task = task_of(labels, medium_of(source.task()));
  const auto fits_own = [&](ProblemType as) {
    return own && own->task == task && own->labels.problem == as &&
           (as != ProblemType::regression || are_numbers(labels) || problem) &&
           covers(own->labels, labels_for(labels, as), labels);
  };
  // Whole numbers, or one label in each row, do not show what the model's own head makes of them.
  if (!problem && own && own->labels.problem != ProblemType::single_label &&
      (own->labels.problem == ProblemType::regression || own->labels.size() > 1 ||
       !source.adapter.empty()) &&
      fits_own(own->labels.problem))
    problem = own->labels.problem;
  HeadChoice head{task, labels_for(labels, problem), true};
  if (fits_own(head.labels.problem)) {
    inform("the model keeps its own head, which has the data's labels");
    return *own;
  }
  if (own && !source.adapter.empty()) {
    throw InputError(
        "{}: the adapter's head is for {} with other labels, or of another problem_type, than the "
        "data's; for a new head, merge the adapter first with proa export",
        source.adapter.string(), name_of(own->task));
  }
  if (labels.tagged_rows == 0 && head.labels.problem == ProblemType::single_label &&
      labels.rows >= kFewRows && 2 * head.labels.size() > labels.rows)
    warn("{} rows have {} different labels; check the label column", labels.rows,
         head.labels.size());
  check_new_labels(head.labels);
  if (family_of(source.config()).does(Task::text_generation))
    head.padding_id = padding_token(tokenizer_folder);
  inform("the model gets a new head for {}, with {} label(s) (problem_type={})", name_of(head.task),
         head.labels.size(), name_of(head.labels.problem));
  return head;
}

void check_task_keys(const Recipe& recipe, Task task) {
  const auto refuse_if = [&](bool is_wrong, std::string_view setting) {
    if (is_wrong) throw InputError("{} does not apply to {}; remove it", setting, name_of(task));
  };
  refuse_if(!recipe.problem_type.empty() && predicts_tokens(task), "problem_type");
  refuse_if(!recipe.language.empty() && task != Task::speech_recognition, "language");
  if (task == Task::text_generation) return;
  refuse_language_model_keys(recipe, name_of(task));
  if (recipe.stage == Stage::rm) return;
  refuse_if(recipe.truncation_strategy != TruncationStrategy::drop &&
                (recipe.truncation_strategy != TruncationStrategy::right || predicts_tokens(task)),
            "this truncation_strategy");
}

LabelledOptions labelled_options(const Recipe& recipe, const ModelSource& source,
                                 const ModelSpec& spec) {
  // A lone output is a probability, which says nothing of how the data spells its labels.
  const LabelSet& own = spec.head.labels;
  const ProblemType problem =
      given_problem(recipe).value_or(own.size() > 1 ? own.problem : ProblemType::single_label);
  LabelledOptions options{.medium = medium_of(spec.head.task),
                          .needs_class_token = !spec.is_causal,
                          .splits_labels = problem == ProblemType::multi_label};
  if (options.medium != Medium::sound) return options;
  const Config settings = generation_config(source);
  const SpeechRules rules(settings, source.config());
  options.transcripts = {[rules, usual = recipe.language](const std::string& language) {
                           return rules.training_prompt(language.empty() ? usual : language);
                         },
                         rules.end_token(), spec.media.seconds,
                         recipe.language + to_json_line(settings.json())};
  return options;
}

}  // namespace proa
