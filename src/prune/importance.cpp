#include "prune/importance.h"

#include <algorithm>
#include <numeric>

#include "core/log.h"
#include "data/sample.h"
#include "engine/ops/movement.h"
#include "prune/config.h"

namespace proa {
namespace {

// Each trial of a layer is a pass over the rows, so layers are compared on only so many labels for
// each token of calibration data. Their first trials take a quarter of those.
constexpr int64_t kTokensForTrialLabel = 8;
constexpr int64_t kLeastTrialLabels = 512;

// Units that can stand in for each other all seem idle until one is gone, so they go in rounds.
constexpr int64_t kRounds = 4;

// Drops, one at a time, the layer whose absence adds least to the loss. That harm seldom shrinks as
// others go, so a layer is tried again only when its last trial makes it the best (lazy greedy).
Shape choose_layers(const Model& model, GatedModel& gated, const PrunedSizes& sizes, Rows all) {
  Shape kept = identity_axes(model.network.blocks().size());
  if (std::ssize(kept) == sizes.layers) return kept;
  const auto without = [&](int64_t layer) {
    Shape others = kept;
    std::erase(others, layer);
    return others;
  };
  int64_t tokens = 0;
  for (const Example* row : all) tokens += std::ssize(row->ids);
  const int64_t labels = std::max(tokens / kTokensForTrialLabel, kLeastTrialLabels);
  const Rows rows = with_labels(all, labels);
  const Rows few = with_labels(all, std::max(labels / 4, kLeastTrialLabels));

  std::vector<double> harm;
  double loss = gated.loss({kept}, few);
  for (const int64_t layer : kept) {
    show_status(fmt::format("trying layer {}/{}", layer + 1, kept.size()));
    harm.push_back(gated.loss({without(layer)}, few) - loss);
  }
  std::vector<bool> is_current(kept.size(), few.size() == rows.size());
  if (!is_current[0]) loss = gated.loss({kept}, rows);
  while (std::ssize(kept) > sizes.layers) {
    show_status(fmt::format("choosing layers: {} more to drop", std::ssize(kept) - sizes.layers));
    Shape by_harm = kept;
    std::ranges::stable_sort(by_harm, {}, [&](int64_t layer) { return harm[layer]; });
    const auto found = std::ranges::find_if(
        by_harm, [&](int64_t layer) { return can_describe(model.config, without(layer), sizes); });
    if (found == by_harm.end())
      throw InputError(
          "keep_layers: config.json cannot describe fewer than {} of these layers; raise it",
          kept.size());
    const int64_t best = *found;
    if (is_current[best]) {
      kept = without(best);
      loss += harm[best];
      is_current.assign(is_current.size(), false);
    } else {
      harm[best] = gated.loss({without(best)}, rows) - loss;
      is_current[best] = true;
    }
  }
  return kept;
}

// Returns, in order, the best of the units that are left: as many of each of the best groups.
Shape best_units(const Units& units, const Shape& left, const std::vector<double>& worth,
                 UnitCount wanted) {
  std::vector<Shape> groups(units.groups);
  for (const int64_t unit : left) groups[unit / (units.count / units.groups)].push_back(unit);
  std::erase(groups, Shape());
  for (Shape& group : groups) {
    std::ranges::stable_sort(group, std::greater(), [&](int64_t unit) { return worth[unit]; });
    group.resize(wanted.count / wanted.groups);
  }
  std::ranges::stable_sort(groups, std::greater(), [&](const Shape& group) {
    return std::accumulate(group.begin(), group.end(), 0.0,
                           [&](double sum, int64_t unit) { return sum + worth[unit]; });
  });
  Shape best;
  for (int64_t i = 0; i < wanted.groups; ++i)
    std::ranges::copy(groups[i], std::back_inserter(best));
  std::ranges::sort(best);
  return best;
}

// The units that are left after a round, on the way to the `last` count.
UnitCount count_after(int64_t round, const Units& units, UnitCount last) {
  const auto between = [&](int64_t from, int64_t to) {
    return from - (from - to) * round / kRounds;
  };
  const int64_t groups = between(units.groups, last.groups);
  return {groups * between(units.count / units.groups, last.count / last.groups), groups};
}

}  // namespace

KeptParts choose_parts(const Model& model, GatedModel& gated, const PrunedSizes& sizes, Rows rows) {
  KeptParts kept{choose_layers(model, gated, sizes, rows)};
  for (const Units& units : model.network.units) {
    if (sizes.units.contains(units.kind) && std::ranges::binary_search(kept.layers, units.block))
      kept.units[&units] = identity_axes(units.count);
  }
  for (int64_t round = 1; round <= kRounds; ++round) {
    const auto wanted = [&](const Units* units) {
      return count_after(round, *units, sizes.units.at(units->kind));
    };
    const auto stays = [&](const auto& each) {
      return wanted(each.first).count == std::ssize(each.second);
    };
    if (std::ranges::all_of(kept.units, stays)) continue;
    show_status(fmt::format("choosing within layers: round {}/{}", round, kRounds));
    for (const auto& [units, worth] : gated.fisher_information(kept, rows))
      kept.units[units] = best_units(*units, kept.units[units], worth, wanted(units));
  }
  show_status("");
  return kept;
}

}  // namespace proa
