// How an adapter says which head it holds.
#include <nlohmann/json.hpp>

#include "models/adapter.h"
#include "models/families/registry.h"
#include "models/heads/head_config.h"

namespace proa {
namespace {

constexpr int kHeadRecordVersion = 1;

std::optional<Task> classifier_task(const Config& adapter, const Family& family) {
  const Json type = adapter.json().value("task_type", Json());
  for (const Task task : {Task::text_classification, Task::token_classification}) {
    if (type == peft_task_type(task)) return task;
  }
  if (family.does(Task::image_classification)) return Task::image_classification;
  return std::nullopt;
}

// PEFT records no labels. They are the base's if it has such a head, and otherwise only counted.
std::optional<HeadChoice> head_of_peft(const ModelSource& source, Task task) {
  const HeadSpec spec = describe(source.config()).head;
  const std::string& output =
      (task == Task::token_classification ? spec.for_tokens : spec.for_rows).output;
  const fs::path file = adapter_weights_file(source.adapter);
  if (!fs::exists(file)) return HeadChoice{task};  // Only the settings have been downloaded.
  const TensorMap tensors = read_weights_file(file);
  const auto found = tensors.find(adapter_prefix(output) + "weight");
  if (found == tensors.end() || found->second.type.shape.empty()) return std::nullopt;
  const int64_t count = found->second.type.shape[0];
  std::optional<HeadChoice> own = source.find_head();
  if (own && own->task == task && own->labels.size() == count) return own;
  const Config counted(std::make_shared<const Json>(Json{{"num_labels", count}}), file.string());
  return HeadChoice{task, labels_in(counted), true};
}

}  // namespace

Json peft_task_type(Task task) {
  switch (task) {
    case Task::text_generation: return "CAUSAL_LM";
    case Task::text_classification: return "SEQ_CLS";
    case Task::token_classification: return "TOKEN_CLS";
    default: return nullptr;
  }
}

Json head_record(const Model& model) {
  const ModelSpec& spec = model.network.spec();
  if (spec.head.labels.size() == 0) return nullptr;
  Json settings = model.config.json();
  write_head(settings, spec);
  Json record{{"version", kHeadRecordVersion}};
  for (const char* key : {"id2label", "label2id", "pad_token_id"}) {
    if (settings.contains(key)) record[key] = settings[key];
  }
  record["problem_type"] = name_of(spec.head.labels.problem);  // The base may name another.
  return record;
}

void read_head_record(ModelSource& source) {
  const Family* family = find_family(Config::read_if_present(source.folder / "config.json"));
  if (family == nullptr) return;
  const std::optional<Task> task =
      classifier_task(Config::read_if_present(source.adapter / kAdapterConfigFile), *family);
  if (!task) return;
  const Config record = Config::read_if_present(source.adapter / kHeadFile);
  if (record.json().empty()) {
    source.head = head_of_peft(source, *task);
    return;
  }
  if (record.size("version") != kHeadRecordVersion) record.reject("version", "upgrade Proa");
  source.head = {*task, labels_in(record), true};
  if (record.has("pad_token_id")) source.head->padding_id = record.count("pad_token_id");
}

}  // namespace proa
