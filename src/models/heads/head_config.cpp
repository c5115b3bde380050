#include "models/heads/head_config.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "models/families/family.h"
#include "models/heads/sentence_settings.h"

namespace proa {
namespace {

// How the names of transformers' classes end.
constexpr auto kClassEndings = std::to_array<std::pair<std::string_view, Task>>({
    {"ForSequenceClassification", Task::text_classification},
    {"ForTokenClassification", Task::token_classification},
    {"ForImageClassification", Task::image_classification},
    {"Model", Task::embedding},
});

std::string class_prefix(const Json& config, const ModelSpec& spec) {
  if (!spec.names.class_prefix.empty()) return spec.names.class_prefix;
  const Json classes = config.value("architectures", Json());
  std::string name = classes.is_array() && !classes.empty() ? classes[0] : config["model_type"];
  name[0] = static_cast<char>(std::toupper(name[0]));
  return name.substr(0, std::min({name.rfind("For"), name.rfind("LMHead"), name.rfind("Model")}));
}

}  // namespace

LabelSet labels_in(const Config& config) {
  const Config names = config.object("id2label");
  const bool has_names = !names.json().empty();
  LabelSet labels;
  labels.names.resize(has_names ? names.json().size() : config.size("num_labels", 2));
  for (int64_t id = 0; id < labels.size(); ++id)
    labels.names[id] = has_names ? names.text(std::to_string(id)) : fmt::format("LABEL_{}", id);
  // As in transformers' pipelines, a lone output is a probability unless the config says otherwise.
  const ProblemType usual =
      labels.size() == 1 ? ProblemType::multi_label : ProblemType::single_label;
  labels.problem = config.choice(
      "problem_type", config.text("problem_type", std::string(name_of(usual))), problem_types());
  if (labels.size() == 1 && labels.problem == ProblemType::single_label) labels.problem = usual;
  return labels;
}

std::optional<HeadChoice> declared_head(const Config& config, const fs::path& folder) {
  const Family& family = family_of(config);
  for (const std::string& name : config.texts("architectures")) {
    for (const auto& [ending, task] : kClassEndings) {
      if (!name.ends_with(ending) || !family.does(task) || name.ends_with("HeadModel")) continue;
      return HeadChoice{task, task == Task::embedding ? LabelSet() : labels_in(config)};
    }
  }
  if (predicts_tokens(family.tasks[0])) return HeadChoice{family.tasks[0]};
  // sentence-transformers uses the body alone, whatever the checkpoint was first trained for.
  if (family.does(Task::embedding) && fs::exists(folder / "modules.json"))
    return HeadChoice{Task::embedding};
  return std::nullopt;
}

ModelSpec with_head(ModelSpec spec, const HeadChoice& head, const Config& config,
                    const fs::path& folder) {
  family_of(config).require(head.task, folder.string());
  static_cast<HeadChoice&>(spec.head) = head;
  if (predicts_tokens(head.task)) return spec;
  spec.tied_head = false;
  spec.mtp_head.reset();
  spec.logit_scale = 1;
  if (head.task == Task::text_classification && spec.is_causal) {
    spec.head.pooling = Pooling::last_token;
    if (!spec.padding_id) {
      spec.padding_id = config.has("pad_token_id") ? config.count("pad_token_id") : head.padding_id;
      spec.freezes_padding_row = false;  // transformers made the embedding without that id.
    }
  } else if (head.task == Task::embedding) {
    const SentenceSettings sentence = read_sentence_settings(folder);
    spec.head.pooling = sentence.takes_first_token ? Pooling::first_token : Pooling::mean;
    spec.head.normalizes = sentence.normalizes;
    spec.longest_row = std::min(spec.longest_row, sentence.longest_input.value_or(INT64_MAX));
  } else if (head.task != Task::token_classification) {
    spec.head.pooling = Pooling::first_token;
  }
  return spec;
}

void write_head(Json& config, const ModelSpec& spec) {
  const auto* ending = std::ranges::find(kClassEndings, spec.head.task,
                                         [](const auto& each) { return each.second; });
  const LabelSet& labels = spec.head.labels;
  const std::string class_name = class_prefix(config, spec) + std::string(ending->first);
  for (const char* key : {"id2label", "label2id", "num_labels", "_num_labels", "problem_type"})
    config.erase(key);
  config["architectures"] = {class_name};
  for (int64_t id = 0; id < labels.size(); ++id) {
    config["id2label"][std::to_string(id)] = labels.names[id];
    config["label2id"][labels.names[id]] = id;
  }
  if (labels.problem != ProblemType::single_label) config["problem_type"] = name_of(labels.problem);
  if (spec.head.pooling == Pooling::last_token && spec.padding_id)
    config["pad_token_id"] = *spec.padding_id;  // transformers needs it to take a batch.
}

}  // namespace proa
