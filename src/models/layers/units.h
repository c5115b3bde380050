// The parts of a layer that are alike, of which a pruned model has fewer.
#pragma once

#include <functional>
#include <vector>

#include "nn/linear.h"

namespace proa {

// A layer's attention heads, MLP channels or experts, and where each lies in its parameters.
struct Units {
  enum class Kind { heads, channels, experts };

  // A stretch of an axis, with `size` neighbouring places for each unit or for each group.
  struct Run {
    int64_t size = 1;
    bool by_group = false;
  };

  // An axis of a parameter, which consists of these runs.
  struct Axis {
    const Parameter* parameter;
    int64_t index;
    std::vector<Run> runs;
  };

  // These declare that a linear layer's outputs, with their bias, or its inputs go with the units.
  void add_outputs(const Linear& layer, const std::vector<Run>& runs) {
    axes.push_back({layer.weight, layer.weight->in_by_out ? 1 : 0, runs});
    if (layer.bias != nullptr) axes.push_back({layer.bias, 0, runs});
  }
  void add_inputs(const Linear& layer, int64_t size) {
    axes.push_back({layer.weight, layer.weight->in_by_out ? 0 : 1, {{size}}});
  }

  // Declares that a parameter, if there is one, has a slice for each unit along an axis.
  void add_slices(const Parameter* parameter, int64_t axis = 0) {
    if (parameter != nullptr) axes.push_back({parameter, axis, {Run()}});
  }

  Kind kind;
  int block;
  int64_t count;
  // Neighbouring heads share a key and a value, and neighbouring experts are chosen together.
  int64_t groups = 1;
  std::vector<Axis> axes;
};

// Switches parts of a network off, as if they had been pruned. A gate is 1 for a part that stays,
// and 0 for one that does not.
struct Gates {
  Tensor blocks;  // [blocks]
  // [tokens, count], or nothing if all stay.
  std::function<Tensor(const Units&)> units;
};

}  // namespace proa
