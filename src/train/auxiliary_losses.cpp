#include "train/auxiliary_losses.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "engine/ops/ops.h"
#include "models/batch.h"

namespace proa {
namespace {

enum Share { per_row, per_token, per_label };

Tensor total_of(const Tensors& terms) {
  return std::accumulate(terms.begin(), terms.end(), zeros({}),
                         [](const Tensor& sum, const Tensor& term) { return sum + term; });
}

// Replaces each token by the one `distance` later in its row, or by padding if there is none.
std::pair<Tokens, Tensor> looking_ahead(Tokens tokens, const Tensor& targets, int64_t distance) {
  const int64_t count = tokens.count();
  const Tensor later = minimum(iota(count) + distance, count - 1);
  const Tensors bounds = split(tokens.mask, 1, {1, 1, 2});
  tokens.ids = gather(tokens.ids, later);
  tokens.mask = concat({bounds[0], maximum(bounds[1] - distance, bounds[0]), bounds[2]}, 1);
  return {tokens, where(less(0, tokens.presence()), gather(targets, later), kIgnoreLabel)};
}

double mean_of(std::span<const float> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / std::ssize(values);
}

}  // namespace

LossWeights loss_weights(const Recipe& recipe) {
  return {.has_main_loss = !recipe.train_mtp_only,
          .depths = recipe.num_nextn_predict_layers,
          .prediction = recipe.mtp_loss_scaling_factor,
          .balance = recipe.router_aux_loss_coef,
          .indexer = recipe.dsa_indexer_loss_coeff,
          .bias_rate = recipe.moe_router_bias_update_rate};
}

AuxiliaryLosses::AuxiliaryLosses(const Network& network, const LossWeights& weights)
    : network_(network), weights_(weights), shares_({DType::f32, {per_label + weights.depths}}) {}

void AuxiliaryLosses::begin(Rows rows) const {
  std::vector<int64_t> counts(shares_.extent(0));
  for (const Example* row : rows) {
    counts[per_row] += row->is_pair() ? 2 : 1;
    counts[per_token] += input_length(*row);
    for (int64_t depth = 0; depth < weights_.depths; ++depth) {
      const auto first = row->labels.begin() + std::min(depth + 2, std::ssize(row->labels));
      counts[per_label + depth] +=
          std::count_if(first, row->labels.end(), [](int32_t id) { return id != kIgnoreLabel; });
    }
  }
  std::ranges::transform(counts, shares_.data<float>().begin(), [](int64_t count) {
    return 1.0F / static_cast<float>(std::max<int64_t>(count, 1));
  });
  std::ranges::fill(totals_.data<float>(), 0);
  if (loads_) std::ranges::fill(loads_.data<float>(), 0);
}

Tensor AuxiliaryLosses::trace(const Tokens& tokens, const Tensor& targets, Tensor states,
                              AuxiliaryOutputs& outputs, Updates& updates) {
  if (outputs.loads.empty() && outputs.indexer_losses.empty() && weights_.depths == 0)
    return zeros({});
  const Tensors shares = split(shares_, 0, Shape(shares_.extent(0), 1));
  Tensor prediction = zeros(shares[0].type());
  for (int64_t depth = 0; depth < weights_.depths; ++depth) {
    const auto [ahead, labels] = looking_ahead(tokens, targets, depth + 1);
    states = network_.run_mtp_head(depth, states, ahead, nullptr, &outputs);
    prediction = prediction + -sum(network_.log_probs(states, labels, 0, ahead.noise)) *
                                  shares[per_label + depth] / weights_.depths;
  }
  const Tensors losses{prediction, total_of(outputs.balance_losses) * shares[per_row],
                       total_of(outputs.indexer_losses) * shares[per_token]};
  updates.push_back({totals_, totals_ + concat(losses, 0)});
  has_indexers_ = !outputs.indexer_losses.empty();

  Tensors loads;
  biases_.clear();
  for (const auto& [bias, row, load] : outputs.loads) {
    biases_.emplace_back(bias, row);
    loads.push_back(expand_dims(load, 0));
  }
  if (!loads.empty()) {
    const Tensor all = concat(loads, 0);
    if (!loads_) loads_ = Variable(all.type());
    updates.push_back({loads_, loads_ + all});
  }

  Tensors weighted;
  const std::array factors{weights_.prediction, weights_.balance, weights_.indexer};
  for (size_t i = 0; i < losses.size(); ++i) {
    if (factors[i] > 0) weighted.push_back(reshape(losses[i], {}) * factors[i]);
  }
  return total_of(weighted);
}

void AuxiliaryLosses::prefetch() const {
  totals_.node().values[0]->prefetch();
  if (loads_) loads_.node().values[0]->prefetch();
}

void AuxiliaryLosses::end(const ProcessGroup& group) const {
  if (group.size() == 1) return;
  group.sum_over_data_ranks(totals_.data<float>());
  if (loads_) group.sum_over_data_ranks(loads_.data<float>());
}

std::span<const float> AuxiliaryLosses::load_of(size_t router) const {
  return loads_.data<const float>().subspan(router * loads_.extent(1), loads_.extent(1));
}

Metrics AuxiliaryLosses::metrics() const {
  Metrics metrics;
  if (weights_.depths > 0) metrics.emplace_back("mtp_loss", prediction_loss());
  if (has_indexers_) metrics.emplace_back("indexer_loss", totals_.data<const float>()[2]);
  if (biases_.empty()) return metrics;
  double most = 1;
  double least = 1;
  for (size_t router = 0; router < biases_.size(); ++router) {
    const std::span<const float> load = load_of(router);
    const double mean = mean_of(load);
    if (mean == 0) continue;  // No row was long enough for this MTP head.
    most = std::max(most, std::ranges::max(load) / mean);
    least = std::min(least, std::ranges::min(load) / mean);
  }
  metrics.insert(metrics.end(), {{"balance_loss", totals_.data<const float>()[1]},
                                 {"expert_load_max", most},
                                 {"expert_load_min", least}});
  return metrics;
}

void AuxiliaryLosses::balance_routers() const {
  const double rate = weights_.bias_rate;
  for (size_t router = 0; router < biases_.size() && rate > 0; ++router) {
    const auto [parameter, row] = biases_[router];
    if (parameter == nullptr || !parameter->state || !is_here(parameter->state)) continue;
    const std::span<const float> load = load_of(router);
    const std::span<float> bias = parameter->state.data<float>().subspan(row * load.size());
    const double mean = mean_of(load);
    for (size_t expert = 0; expert < load.size(); ++expert) {
      if (load[expert] != mean)
        bias[expert] += static_cast<float>(std::copysign(rate, mean - load[expert]));
    }
  }
}

}  // namespace proa
