#include "models/families/registry.h"

#include <algorithm>

#include "core/error.h"
#include "models/families/family.h"

namespace proa {
namespace {

// The tasks of the families in each folder.
namespace tasks_of {
using enum Task;
const std::vector<Task> decoders{text_generation, text_classification, token_classification};
const std::vector<Task> encoders{text_classification, token_classification, embedding};
const std::vector<Task> images{image_classification};
const std::vector<Task> speech{speech_recognition};
}  // namespace tasks_of

}  // namespace

bool Family::does(Task task) const {
  return std::ranges::count(tasks, task) > 0;
}

void Family::require(Task task, std::string_view model) const {
  if (does(task)) return;
  std::vector<std::string_view> names(tasks.size());
  std::ranges::transform(tasks, names.begin(), [](Task each) { return name_of(each); });
  throw InputError("{}: a {} model does {}, and not {}", model, model_type, list_choices(names),
                   name_of(task));
}

std::span<const Family> all_families() {
  static const std::vector<Family> families{
#define PROA_FAMILY(FOLDER, TYPE, FUNCTION) {TYPE, family::FUNCTION, tasks_of::FOLDER},
#include "families.inc"
#undef PROA_FAMILY
  };
  return families;
}

const Family* find_family(const Config& config) {
  const auto found =
      std::ranges::find(all_families(), config.text("model_type", ""), &Family::model_type);
  return found == all_families().end() ? nullptr : &*found;
}

const Family& family_of(const Config& config) {
  std::map<std::string_view, const Family*> by_type;
  for (const Family& family : all_families()) by_type[family.model_type] = &family;
  return *config.choice("model_type", config.text("model_type"), by_type);
}

ModelSpec describe(const Config& config) {
  const Family& family = family_of(config);
  ModelSpec spec = family.describe(config);
  spec.head.task = family.tasks[0];
  read_quantization(spec.storage, config);
  spec.initial_deviation = config.number("initializer_range", spec.initial_deviation);
  if (spec.head.task == Task::text_generation) {
    spec.dropout.attention =
        config.object("text_config")
            .rate("attention_dropout", config.rate("attention_dropout", spec.dropout.attention));
    double& dropout = spec.head.for_tokens.dropout;
    dropout = config.rate("classifier_dropout", config.rate("hidden_dropout", dropout));
  }
  spec.longest_row = spec.learned_positions - spec.first_position();
  for (int64_t i = 0; i < spec.stored_mtp_heads; ++i) {
    spec.storage.unread.push_back(
        fmt::format(".{}.{}.", spec.names.layers, spec.layers.size() + i));
  }
  return spec;
}

}  // namespace proa
