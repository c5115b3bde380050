#include "train/early_stopping.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/strings.h"
#include "io/hub/http.h"
#include "score/scorer.h"

namespace proa {

EarlyStopping::EarlyStopping(const Recipe& recipe, uint64_t eval_checksum)
    : recipe_(recipe), data_(eval_checksum == 0 ? "" : fmt::format("{:016x}", eval_checksum)) {
  std::string name = recipe.metric_for_best_model;
  if (name.starts_with("eval_")) name.erase(0, name.find('_') + 1);
  if (!rules().is_null() && is_scorer(name) && !origin_of(name) &&
      std::ranges::count(recipe.metrics, name) == 0)
    throw InputError("metric_for_best_model: no evaluation has {0}; add {0} to metrics", name);
}

void EarlyStopping::add(const Json& line) {
  if (!line.is_object() || !line.contains("eval_loss") || rules().is_null()) return;
  const auto found = line.find(recipe_.metric_for_best_model);
  if (found == line.end() || !found->is_number()) {
    std::vector<std::string_view> names;
    for (const auto& item : line.items()) {
      if (item.key() != "step") names.emplace_back(item.key());
    }
    throw InputError("metric_for_best_model: an evaluation has no {}; expected {}",
                     recipe_.metric_for_best_model, list_choices(names));
  }
  const double value = *found;
  const double gain = recipe_.greater_is_better ? value - best_ : best_ - value;
  without_gain_ =
      best_step_ == 0 || gain > recipe_.early_stopping_threshold ? 0 : without_gain_ + 1;
  if (best_step_ > 0 && gain <= 0) return;
  best_step_ = line.value("step", int64_t{0});
  best_ = value;
}

Json EarlyStopping::rules() const {
  if (!recipe_.load_best_model_at_end && recipe_.early_stopping_patience == 0) return nullptr;
  return {{"metric", recipe_.metric_for_best_model},
          {"greater_is_better", recipe_.greater_is_better},
          {"threshold", recipe_.early_stopping_threshold}};
}

std::string EarlyStopping::state() const {
  return to_json_line({{"rules", rules()},
                       {"data", data_},
                       {"best_step", best_step_},
                       {"best", best_},
                       {"without_gain", without_gain_}});
}

void EarlyStopping::restore(const Checkpoint& checkpoint, const History& history) {
  best_step_ = without_gain_ = 0;
  if (rules().is_null()) return;
  if (!checkpoint.early_stopping.empty()) {
    const Json state = Json::parse(checkpoint.early_stopping);
    if (const std::string data = state.value("data", ""); !data.empty() && data != data_) {
      throw InputError(
          "{} was evaluated on other data, so its scores cannot be compared with new ones; use "
          "that data, or turn off load_best_model_at_end and early_stopping_patience",
          checkpoint.folder.string());
    }
    if (state.at("rules") == rules()) {
      best_step_ = state.at("best_step");
      best_ = state.at("best");
      without_gain_ = state.at("without_gain");
      return;
    }
  }
  if (!history.is_whole) {
    throw InputError(
        "{}: comparing evaluations in another way needs the run's metrics.jsonl beside it",
        checkpoint.folder.string());
  }
  for (const std::string& line : split_list(history.lines, '\n'))
    add(Json::parse(line, nullptr, /*allow_exceptions=*/false));
}

bool EarlyStopping::has_lost_patience() const {
  return recipe_.early_stopping_patience > 0 && without_gain_ >= recipe_.early_stopping_patience;
}

}  // namespace proa
