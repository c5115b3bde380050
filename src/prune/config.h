// The config.json of a pruned model.
#pragma once

#include "prune/sizes.h"

namespace proa {

// Whether a config.json of this one's family can describe only these layers, with these sizes.
bool can_describe(const Config& config, const Shape& layers, const PrunedSizes& sizes);

// Returns that config.json, which has no MTP heads.
Json pruned_config(const Config& config, const Shape& layers, const PrunedSizes& sizes);

}  // namespace proa
