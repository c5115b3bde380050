#pragma once

#include "data/dataset.h"
#include "train/engine.h"

namespace proa {

// The score that a whole data set would have as one batch. Nothing if `should_stop` held.
std::optional<Score> score_all(Engine& engine, const Dataset& data,
                               const std::function<bool()>& should_stop = {});

}  // namespace proa
