#include "train/reply_metrics.h"

namespace proa {

bool reply_metrics(const Recipe& recipe, Generator& /*generator*/, const Dataset& /*prompts*/,
                   Score& /*score*/, const std::function<bool()>& /*should_stop*/) {
  throw InputError("there is no scorer {}", recipe.metrics[0]);
}

}  // namespace proa
