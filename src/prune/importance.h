// Chooses the parts of a model that matter most to its loss on some rows.
#pragma once

#include "prune/gated_model.h"
#include "prune/sizes.h"

namespace proa {

// Returns the layers, and then the units of those, that stay in a model of these sizes.
KeptParts choose_parts(const Model& model, GatedModel& gated, const PrunedSizes& sizes, Rows rows);

}  // namespace proa
