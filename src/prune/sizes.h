// From the shares that a user asks for to the sizes of a pruned model.
#pragma once

#include <map>

#include "models/layers/units.h"
#include "models/spec.h"

namespace proa {

// The share of each kind of part that is to stay.
struct KeptShares {
  double layers = 1;
  double channels = 1;
  double heads = 1;
  double experts = 1;
};

// How many units a layer has, and in how many groups.
struct UnitCount {
  int64_t count = 0;
  int64_t groups = 1;
};

// The sizes of a pruned model. A config.json gives all layers the same.
struct PrunedSizes {
  int64_t layers = 0;
  std::map<Units::Kind, UnitCount> units;  // Only the kinds that are pruned.
};

// Returns the sizes that are nearest to the shares. Throws InputError if no config.json of the
// model's family can describe them.
PrunedSizes sizes_for(const Config& config, const KeptShares& shares);

}  // namespace proa
