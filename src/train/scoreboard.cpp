#include "train/scoreboard.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/strings.h"

namespace proa {

void Scoreboard::add(const Json& line) {
  const bool is_wanted = recipe_.load_best_model_at_end || recipe_.early_stopping_patience > 0;
  if (!is_wanted || !line.is_object() || !line.contains("eval_loss")) return;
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

bool Scoreboard::has_lost_patience() const {
  return recipe_.early_stopping_patience > 0 && without_gain_ >= recipe_.early_stopping_patience;
}

}  // namespace proa
