#include "models/families/registry.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/edit_distance.h"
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

// Relatives start alike, as gemma2 and gemma3_text do, so a shared start counts before the edits.
std::vector<std::string_view> nearest_types(std::string_view unknown) {
  constexpr size_t kCount = 3;
  constexpr size_t kLongestType = 100;
  constexpr ptrdiff_t kShortestStem = 3;
  const std::string word = lower_case(unknown.substr(0, kLongestType));
  std::vector<std::string_view> types;
  for (const Family& family : all_families()) types.push_back(family.model_type);
  std::ranges::stable_sort(types, {}, [&](std::string_view type) {
    const ptrdiff_t shared = std::ranges::mismatch(word, type).in1 - word.begin();
    return std::pair(shared < kShortestStem ? 0 : -shared, edit_distance(word, type));
  });
  types.resize(kCount);
  return types;
}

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
  if (const Family* family = find_family(config)) return *family;
  config.reject("model_type",
                fmt::format("Proa does not support it. The nearest names that it does are {}; "
                            "`proa models` lists all",
                            fmt::join(nearest_types(config.text("model_type")), ", ")));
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
