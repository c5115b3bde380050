// Sharding propagation. It carries placements from a program's leaves through its ops, forward and
// backward alike, and gives each op the strategy that moves the fewest bytes.
#include <algorithm>
#include <ranges>
#include <set>

#include "core/error.h"
#include "engine/distributed/collectives.h"
#include "engine/distributed/movement.h"
#include "engine/distributed/partition.h"
#include "engine/distributed/pieces.h"
#include "engine/graph/sharding.h"
#include "engine/ops/ops.h"
#include "engine/ops/soft_cap.h"

namespace proa {
namespace {

using Placements = std::vector<Placement>;

// The placements in which an op takes its operands and leaves its results.
struct Strategy {
  Placements inputs, outputs;
};

// This rank's pieces of an op's results. The placements may also list results that the op lacks.
struct LocalResults {
  Tensors values;
  Placements placements;
  // If this is set, the first result is then resharded to it.
  std::optional<Placement> resharded;
};

bool is_grouped(const Node& node) {
  return node.op == &op::grouped_matmul || node.op == &op::grouped_outer;
}

bool is_view(const Node& node) {
  return node.op == &op::reshape || node.op == &op::permute || node.op == &op::cast;
}

// Reorders the nodes so that each gradient is summed over the ranks as soon as it exists, rather
// than at the end, where the optimizer wrote the sum.
Tensors in_running_order(Tensors nodes) {
  std::map<uint64_t, uint64_t>
      hoisted;  // Maps a serial number to that of the node that it now follows.
  const auto place_of = [&](const Tensor& x) {
    const auto found = hoisted.find(x.node().serial);
    return found != hoisted.end() ? found->second : x.node().serial;
  };
  for (const Tensor& x : nodes) {
    const Node& node = x.node();
    const auto is_hoisted = [&](const Tensor& input) {
      return hoisted.contains(input.node().serial);
    };
    if (node.op != &op::over_batches && std::ranges::none_of(node.inputs, is_hoisted)) continue;
    uint64_t place = 0;
    for (const Tensor& input : node.inputs) {
      if (input.node().op != nullptr) place = std::max(place, place_of(input));
    }
    hoisted[node.serial] = place;
  }
  std::ranges::stable_sort(
      nodes, {}, [&](const Tensor& x) { return x.node().op == nullptr ? 0 : place_of(x) + 1; });
  return nodes;
}

class Propagator {
 public:
  Propagator(Axis& axis, bool (*is_leaf)(const Node&))
      : axis_(axis), is_leaf_(is_leaf), pieces_(axis) {}

  Updates run(Updates updates) {
    Tensors roots;
    std::multimap<uint64_t, Update*> by_value;
    for (Update& update : updates) {
      roots.insert(roots.end(), {update.target, update.value});
      by_value.emplace(update.value.node().serial, &update);
    }
    const Tensors nodes = in_running_order(nodes_behind(roots, is_leaf_));
    for (const Tensor& x : nodes) {
      if (is_leaf_(x.node())) place_leaf(x);
    }
    find_preferred_placements(updates, nodes);
    for (const Tensor& x : nodes) {
      const Node& node = x.node();
      const bool is_gradient = node.op == &op::over_batches || any_input(node, &Piece::is_gradient);
      const OriginScope scope(is_gradient ? Origin{-1, true} : node.origin);
      if (!is_leaf_(node)) place(x, is_gradient);
      for (auto [each, end] = by_value.equal_range(node.serial); each != end; ++each) {
        auto& [target, value] = *each->second;
        const auto& [placement, piece] = leaves_.at(key_of(target));
        value = pieces_.get(value, placement, true);
        target = piece;
      }
    }
    return updates;
  }

 private:
  using Piece = Pieces::Piece;

  const Placement& held(const Tensor& x) { return pieces_[x].placement; }

  template <class Test>
  bool any_input(const Node& node, const Test& test) {
    return !is_leaf_(node) && std::ranges::any_of(node.inputs, [&](const Tensor& x) {
      return std::invoke(test, pieces_[x]);
    });
  }

  // Leaves over one buffer become one leaf if their remaining annotations are the same.
  void place_leaf(const Tensor& x) {
    const Node& node = x.node();
    if (node.op != nullptr) {
      for (const Tensor& result : x.siblings()) pieces_[result] = {kReplicate, result};
      return;
    }
    if (!is_here(x)) throw Error("a program reads {} of another stage", to_string(x.type()));
    Annotations annotations = annotations_of(node);
    Placement placement;
    if (!annotations.empty() && annotations[0].axis == &axis_) {
      if (annotations[0].placement.kind != Placement::staged) placement = annotations[0].placement;
      annotations.erase(annotations.begin());
    }
    Variable piece = seen_as(node, piece_shape(placement, x.shape(), axis_.size), annotations);
    std::vector<Variable>& others = views_[node.values[0].get()];
    const auto same = std::ranges::find_if(others, [&](const Variable& other) {
      return other.type() == piece.type() && other.node().attributes == piece.node().attributes;
    });
    piece = same != others.end() ? *same : others.emplace_back(piece);
    leaves_[key_of(x)] = {placement, piece};
    pieces_[x] = {placement, piece, placement.kind == Placement::shard || placement == kPartial};
    has_batch_ |= placement == kOwn;
  }

  // A variable's placement is also the preferred one for the values that are added into it.
  void find_preferred_placements(const Updates& updates, const Tensors& nodes) {
    for (const auto& [target, value] : updates) {
      if (!annotations_of(target.node()).empty()) preferred_[key_of(value)] = held(target);
    }
    for (const Tensor& x : std::views::reverse(nodes)) {
      const Op* op = x.node().op;
      if (op != &op::add && op != &op::cast && op != &op::over_batches) continue;
      const auto preferred = preferred_.find(key_of(x));
      if (preferred == preferred_.end()) continue;
      for (const Tensor& input : x.node().inputs)
        preferred_.emplace(key_of(input), preferred->second);
    }
  }

  std::optional<Placement> preferred_placement(const Node& node, int result) const {
    const auto found = preferred_.find({node.serial, result});
    return found != preferred_.end() ? std::optional(found->second) : std::nullopt;
  }

  // Writes this rank's version of the op that made x, and records the pieces of its results.
  void place(const Tensor& x, bool is_gradient) {
    const Node& node = x.node();
    if (!is_gradient) pieces_.enter(node.origin);
    const bool is_weight = is_view(node) && pieces_[node.inputs[0]].is_weight;
    const LocalResults local = localize(node, is_weight, is_gradient);
    const Tensors results = x.siblings();
    for (size_t i = 0; i < results.size(); ++i)
      pieces_[results[i]] = {local.placements[i], local.values[i]};
    if (local.resharded) change_placement(results[0], *local.resharded);
    for (const Tensor& result : results) {
      pieces_[result].is_weight = is_weight;
      pieces_[result].is_gradient = is_gradient;
    }
  }

  // Tries the special cases in order, and otherwise follows the op's sharding rule. A function
  // named try_... returns nothing, and has communicated nothing, if its case does not apply.
  LocalResults localize(const Node& node, bool is_weight, bool is_gradient) {
    if (node.op == &op::relay) return apply(node, relay_strategy(node));
    if (node.op == &op::reshard) return localize_reshard(node);
    if (node.op == &op::over_batches) return localize_batch_sum(node);

    const bool is_data_parallel = axis_.use.batches && has_batch_ && !is_gradient;
    std::optional<LocalResults> local;
    if (!is_data_parallel) {
      local = try_algorithm(node);
    } else if (!is_weight) {
      local = try_data_parallel(node);
    }
    if (!local) local = try_along_sharded_axis(node);
    if (!local) local = try_decomposition(node, is_gradient);
    return local ? *local : apply(node, cheapest_strategy(node));
  }

  // Returns this rank's pieces of a node's operands, with the collectives that they need.
  Tensors operands(const Node& node, const Placements& placements) {
    Tensors inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i)
      inputs.push_back(pieces_.get(node.inputs[i], placements[i]));
    return inputs;
  }

  // Writes the op itself on the pieces that a strategy asks for.
  LocalResults apply(const Node& node, const Strategy& strategy) {
    Tensors inputs = operands(node, strategy.inputs);
    const Placement& rows = strategy.inputs.empty() ? kReplicate : strategy.inputs[0];
    if (is_grouped(node) && rows.kind == Placement::shard && rows.axis == 0) {
      Tensor& own = own_offsets_[key_of(node.inputs[2])];
      if (!own) own = own_offsets(inputs[2], inputs[0].extent(0), axis_);
      inputs[2] = own;
    }
    return {pieces_.emit_piece(node, inputs, strategy.outputs), strategy.outputs};
  }

  static Strategy unsharded(const Node& node, const Placement& results = kReplicate) {
    return {Placements(node.inputs.size()), Placements(node.types.size(), results)};
  }

  // Gives x another placement from here on. If it was replicated, that copy can still be read.
  void change_placement(const Tensor& x, const Placement& placement) {
    const Tensor value = pieces_.get(x, placement);
    Piece& piece = pieces_[x];
    if (piece.placement == kReplicate) piece.copies = {{kReplicate, piece.value}};
    piece.placement = placement;
    piece.value = value;
  }

  // A reshard along this axis is carried out, and one along a later axis is passed on.
  LocalResults localize_reshard(const Node& node) {
    const Piece& piece = pieces_[node.inputs[0]];
    const Attributes& attributes = node.attributes;
    if (attributes[attr::mesh_axis] != axis_.id)
      return {emit(op::reshard, {piece.value}, attributes), {piece.placement}};
    const Placement wanted{attributes[attr::placement_kind], attributes[attr::axis],
                           attributes[attr::placement_parts]};
    return {{piece.value}, {piece.placement}, wanted};
  }

  // Along a data-parallel axis, each rank's own value becomes its part of a partial sum.
  LocalResults localize_batch_sum(const Node& node) {
    const Tensor& x = node.inputs[0];
    if (axis_.use.batches && held(x).kind != Placement::shard)
      return {{over_batches(pieces_.get(x, kOwn))}, {kPartial}};
    return {{over_batches(pieces_[x].value)}, {held(x)}};
  }

  // Sender and receiver must agree, so the type alone decides how a tensor travels between stages.
  Strategy relay_strategy(const Node& node) const {
    Strategy strategy;
    for (const Tensor& x : node.inputs) {
      const bool is_split =
          axis_.use.tokens && x.rank() > 1 && divides(shard(0), x.shape(), axis_.size);
      strategy.inputs.push_back(is_split ? shard(0) : axis_.use.batches ? kOwn : kReplicate);
    }
    strategy.outputs.assign(strategy.inputs.end() - std::ssize(node.types), strategy.inputs.end());
    return strategy;
  }

  // Each rank has its own batch. With ZeRO it gathers a weight just before it uses it, and with
  // expert parallelism it sends rows to the ranks that have their experts.
  std::optional<LocalResults> try_data_parallel(const Node& node) {
    if (axis_.use.experts) {
      std::optional<LocalResults> local =
          is_grouped(node) ? try_expert_product(node) : try_routed_rows(node);
      if (local) return local;
    }
    const bool reads_expert_gradient = any_input(node, [](const Piece& piece) {
      return piece.placement.kind == Placement::shard && !piece.is_weight;
    });
    const bool reads_batch = any_input(node, [](const Piece& piece) {
      return piece.placement == kOwn || piece.placement.kind == Placement::routed;
    });
    if (!reads_expert_gradient)
      return apply(node, unsharded(node, reads_batch ? kOwn : kReplicate));
    if (!reads_batch) return std::nullopt;
    throw Error("{}: an expert's gradient meets a value of one rank's own batch", node.op->name);
  }

  // A grouped product whose experts are sharded runs on the rows that were routed to this rank.
  std::optional<LocalResults> try_expert_product(const Node& node) {
    const bool is_outer = node.op == &op::grouped_outer;
    const bool has_sharded_experts =
        is_outer ? node.types[0].shape[0] % axis_.size == 0 : held(node.inputs[1]) == shard(0);
    if (!has_sharded_experts) return std::nullopt;
    const Placement routed = pieces_.routed(node.inputs[2], node.inputs[0].extent(0));
    Tensors inputs = operands(node, {routed, is_outer ? routed : shard(0), kOwn, shard(0)});
    inputs[2] = pieces_.route(routed).offsets;
    const Placements outputs{is_outer ? shard(0) : routed};
    return LocalResults{pieces_.emit_piece(node, inputs, outputs), outputs};
  }

  // An op that works row by row on routed rows stays on the ranks that have their experts.
  std::optional<LocalResults> try_routed_rows(const Node& node) {
    const auto first = std::ranges::find(node.inputs, Placement::routed,
                                         [&](const Tensor& x) { return held(x).kind; });
    if (first == node.inputs.end()) return std::nullopt;
    const Placement routed = held(*first);
    const bool reshapes_rows = node.op == &op::reshape && !node.types[0].shape.empty() &&
                               node.types[0].shape[0] == first->extent(0);
    const Splits splits = reshapes_rows ? Splits{uniform_split(node, 0)} : splits_of(node);
    const auto by_rows = std::ranges::find(splits, Shape(node.types.size(), 0), &Split::outputs);
    if (by_rows == splits.end()) return std::nullopt;

    Strategy strategy{{}, Placements(node.types.size(), routed)};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Piece& piece = pieces_[node.inputs[i]];
      const bool is_same_on_all_ranks = piece.placement == kReplicate || piece.is_weight;
      if (by_rows->inputs[i] == 0) {
        strategy.inputs.push_back(routed);
      } else if (by_rows->inputs[i] == kUnsharded && is_same_on_all_ranks) {
        strategy.inputs.push_back(kReplicate);
      } else {
        return std::nullopt;
      }
    }
    return apply(node, strategy);
  }

  // Handles the ops that need one of algorithms.h: a sharded vocabulary, sharded experts, and
  // context parallelism.
  std::optional<LocalResults> try_algorithm(const Node& node) {
    const Op* op = node.op;
    const Placement rows = shard(0);
    const auto is_sharded_table = [&](size_t i) {
      return pieces_[node.inputs[i]].is_weight && held(node.inputs[i]) == rows;
    };
    if (op == &op::gather && is_sharded_table(0)) {
      const Tensors in = operands(node, {rows, kReplicate});
      return LocalResults{{gather_own_rows(in[0], in[1], axis_)}, {kPartial}};
    }
    if (op == &op::scatter_add && preferred_placement(node, 0) == rows) {
      const Tensors in = operands(node, {kReplicate, kReplicate});
      const int64_t own_rows = node.types[0].shape[0] / axis_.size;
      return LocalResults{{scatter_own_rows(in[0], in[1], own_rows, axis_)}, {rows}};
    }
    if ((op == &op::log_prob || op == &op::log_prob_grad) && is_sharded_table(1))
      return localize_log_prob(node);
    if (op == &op::grouped_matmul && axis_.use.experts && is_sharded_table(1)) {
      const Tensors in = operands(node, {kReplicate, rows, kReplicate, rows});
      return LocalResults{{product_of_own_groups(in, node.attributes, axis_)}, {kPartial}};
    }
    return axis_.use.attention ? try_context_parallel(node) : std::nullopt;
  }

  // The forward and backward ops of one head share the exchange of log-sum-exps.
  LocalResults localize_log_prob(const Node& node) {
    const Tensors in = operands(node, {kReplicate, shard(0), kReplicate, kReplicate});
    const std::array key{key_of(node.inputs[0]), key_of(node.inputs[1]), key_of(node.inputs[2])};
    const SplitLogProb& head =
        heads_.try_emplace(key, in[0], in[1], in[2], soft_cap_of(node.attributes), axis_)
            .first->second;
    if (node.op == &op::log_prob) return {{head.result()}, {kReplicate}};
    return {head.gradients(in[3], node.attributes), {kReplicate, kPartial, shard(0)}};
  }

  // Context parallelism shards attention, and the experts' sorted rows, by token.
  std::optional<LocalResults> try_context_parallel(const Node& node) {
    const Placement rows = shard(0);
    if (node.op == &op::group_rows && divides(rows, node.types[0].shape, axis_.size)) {
      LocalResults local = apply(node, unsharded(node));
      local.resharded = rows;
      return local;
    }
    if (node.op != &op::attention && node.op != &op::attention_grad) return std::nullopt;
    const Tensors in =
        operands(node, {rows, rows, rows, kReplicate, rows, shard(1), rows, shard(1)});
    if (node.op == &op::attention)
      return LocalResults{ring_attention(in, node.attributes, axis_), {rows, shard(1)}};
    return LocalResults{ring_attention_grad(in, node.attributes, axis_), {rows, rows, rows}};
  }

  // Handles a reshape of a shard, and a slice, split or concatenation along the sharded axis.
  std::optional<LocalResults> try_along_sharded_axis(const Node& node) {
    if (node.op == &op::reshape) return try_reshape(node);
    if (node.op == &op::slice || node.op == &op::split) return try_slices(node);
    if (node.op == &op::concat) return try_concat(node);
    return std::nullopt;
  }

  std::optional<LocalResults> try_reshape(const Node& node) {
    const Tensor& x = node.inputs[0];
    if (held(x).kind != Placement::shard) return std::nullopt;
    const auto result = reshaped(held(x), x.shape(), node.types[0].shape, axis_.size);
    if (!result) return std::nullopt;
    return apply(node, {{held(x)}, {*result}});
  }

  std::optional<LocalResults> try_slices(const Node& node) {
    const Tensor& x = node.inputs[0];
    const Piece& piece = pieces_[x];
    const int64_t axis = node.attributes[attr::axis];
    if (piece.placement.kind != Placement::shard || piece.placement.axis != axis)
      return std::nullopt;
    int64_t begin = node.op == &op::slice ? node.attributes[attr::begin] : 0;
    LocalResults local;
    for (const TensorType& type : node.types) {
      const int64_t end = begin + type.shape[axis];
      const auto result = sliced(piece.placement, x.shape(), begin, end);
      if (!result) return std::nullopt;
      local.values.push_back(slice(piece.value, axis, begin / axis_.size, end / axis_.size));
      local.placements.push_back(*result);
      begin = end;
    }
    return local;
  }

  std::optional<LocalResults> try_concat(const Node& node) {
    if (reads_only_replicas(node)) return std::nullopt;
    const int64_t axis = node.attributes[attr::axis];
    Strategy strategy;
    Shape parts;
    for (const Tensor& x : node.inputs) {
      const bool is_filled =
          x.node().op == &op::full && divides(shard(axis), x.shape(), axis_.size);
      const Placement placement = is_filled ? shard(axis) : held(x);
      if (placement.kind != Placement::shard || placement.axis != axis) return std::nullopt;
      strategy.inputs.push_back(placement);
      std::ranges::copy(parts_of(placement, x.shape()), std::back_inserter(parts));
    }
    strategy.outputs = {shard(axis, parts)};
    return apply(node, strategy);
  }

  // A composite op that has no rules of its own is split as its decomposition is.
  std::optional<LocalResults> try_decomposition(const Node& node, bool is_gradient) {
    const Op& op = *node.op;
    if (!op.is_composite || op.shard != nullptr || op.vjp != nullptr || reads_only_replicas(node))
      return std::nullopt;
    const uint64_t first_serial = next_serial();
    const Tensors results = op.decompose(node.inputs, node.attributes);
    for (const Tensor& x : nodes_since(results, first_serial)) place(x, is_gradient);
    LocalResults local;
    for (const Tensor& x : results) {
      local.values.push_back(pieces_[x].value);
      local.placements.push_back(held(x));
    }
    return local;
  }

  bool reads_only_replicas(const Node& node) {
    return !any_input(node, [](const Piece& piece) { return piece.placement != kReplicate; });
  }

  // Returns a split as a strategy, if it leaves the operand `leader` as it is placed. With sequence
  // parallelism, a partial sum may also be reduced and scattered by token.
  std::optional<Strategy> strategy_led_by(const Node& node, const Split& split, size_t leader) {
    const Placement& lead = held(node.inputs[leader]);
    const int64_t lead_axis = split.inputs[leader];
    const bool follows = lead == kPartial
                             ? lead_axis == kPartialSum || (lead_axis == 0 && axis_.use.tokens)
                             : lead.kind == Placement::shard && lead_axis == lead.axis;
    if (!follows) return std::nullopt;
    // The sorted rows of a grouped product can be split only into contiguous runs.
    if (is_grouped(node) && split.inputs[0] == 0 && !lead.parts.empty()) return std::nullopt;

    const auto placements_of = [&](const Shape& axes,
                                   const Types& types) -> std::optional<Placements> {
      Placements placements;
      for (size_t i = 0; i < types.size(); ++i) {
        if (axes[i] < 0) {
          placements.push_back(axes[i] == kPartialSum ? kPartial : kReplicate);
          continue;
        }
        const Shape& shape = types[i].shape;
        placements.push_back({Placement::shard, axes[i], lead.parts});
        const bool fits_parts =
            lead.parts.empty() || shape[axes[i]] == node.inputs[leader].extent(lead_axis);
        if (!fits_parts || !divides(placements.back(), shape, axis_.size)) return std::nullopt;
      }
      return placements;
    };
    const auto inputs = placements_of(split.inputs, types_of(node.inputs));
    const auto outputs = placements_of(split.outputs, node.types);
    if (!inputs || !outputs) return std::nullopt;
    return Strategy{*inputs, *outputs};
  }

  // Estimates the bytes that a strategy moves. A result that is left as a partial sum counts too,
  // since it must be reduced some time, and missing a preferred shard counts far more.
  double cost(const Node& node, const Strategy& strategy) {
    constexpr double kMissedPreference = 1e3;
    double bytes = 0;
    for (size_t i = 0; i < node.inputs.size(); ++i)
      bytes += pieces_.cost(node.inputs[i], strategy.inputs[i]);
    for (int i = 0; i < node.types.size(); ++i) {
      const std::optional<Placement> preferred = preferred_placement(node, i);
      const double one_collective = Pieces::kCallBytes + node.types[i].bytes();
      if (!preferred) {
        if (strategy.outputs[i] == kPartial) bytes += one_collective;
      } else if (preferred->kind == Placement::shard && *preferred != strategy.outputs[i]) {
        bytes += kMissedPreference * one_collective;
      }
    }
    return bytes;
  }

  Strategy cheapest_strategy(const Node& node) {
    if (reads_only_replicas(node)) return unsharded(node);
    std::vector<Strategy> strategies;
    for (const Split& split : splits_of(node)) {
      for (size_t leader = 0; leader < node.inputs.size(); ++leader) {
        std::optional<Strategy> strategy = strategy_led_by(node, split, leader);
        if (strategy && (strategies.empty() || strategies.back().inputs != strategy->inputs))
          strategies.push_back(std::move(*strategy));
      }
    }
    strategies.push_back(unsharded(node));
    return *std::ranges::min_element(strategies, {},
                                     [&](const Strategy& each) { return cost(node, each); });
  }

  Axis& axis_;
  bool (*is_leaf_)(const Node&);
  Pieces pieces_;
  bool has_batch_ = false;  // Some leaf holds each rank's own batch.
  std::map<const Buffer*, std::vector<Variable>> views_;
  std::map<TensorKey, std::pair<Placement, Variable>> leaves_;
  std::map<TensorKey, Placement> preferred_;
  std::map<TensorKey, Tensor> own_offsets_;
  std::map<std::array<TensorKey, 3>, SplitLogProb> heads_;
};

}  // namespace

Updates partition_along(const Updates& updates, Axis& axis, bool (*is_leaf)(const Node&)) {
  return Propagator(axis, is_leaf).run(updates);
}

}  // namespace proa
