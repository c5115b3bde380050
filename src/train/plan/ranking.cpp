#include "train/plan/ranking.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/log.h"
#include "core/strings.h"
#include "models/layouts.h"
#include "train/plan/layer_costs.h"

namespace proa {
namespace {

constexpr double kUsableShare = 0.95;      // Of the budget, since these are estimates.
constexpr double kSecondsPerHop = 1e-5;    // A message between two ranks, however short.
constexpr double kBucketBytes = 24 << 20;  // One that travels, one that fills, and its copy.
constexpr double kUpdatePasses = 2;        // An update reads and writes what it touches.
constexpr double kWorthwhile = 1.01;  // A smaller gain does not pay for a more involved layout.

// What one rank of the pipeline holds and does, apart from its activations.
struct State {
  double bytes = 0;
  double transient = 0;  // Buckets, and under ZeRO a layer's whole weights and gradients.
  double sent_for_micro_batch = 0;
  double sent_for_step = 0;
  double updated = 0;
};

bool is_better(const LayoutEstimate& a, const LayoutEstimate& b, double margin) {
  if (a.fits != b.fits) return a.fits;
  return a.fits ? a.tokens_per_second > margin * b.tokens_per_second : margin * a.memory < b.memory;
}

class Estimator {
 public:
  Estimator(const Job& job, std::span<const Recipe> layouts, Device& device,
            const Workload& workload)
      : costs_(job, layouts, device, workload),
        device_(device),
        workload_(workload),
        layers_(static_cast<int>(job.source.spec().layers.size())),
        budget_(memory_budget(job.recipe, device, job.recipe.nproc)),
        other_(process_bytes(device, workload, job.recipe.nproc)) {
    double steps = 0;
    for (const std::vector<int64_t>& lengths : workload.steps) {
      rows_ += static_cast<double>(lengths.size());
      tokens_ += std::reduce(lengths.begin(), lengths.end(), 0.0);
      ++steps;
    }
    rows_ /= steps * data_ranks(job.recipe);
    tokens_ /= steps * data_ranks(job.recipe);
  }

  // Tries the plainest choices first.
  LayoutEstimate best_of(Recipe layout) {
    std::optional<LayoutEstimate> best;
    const int64_t pipeline = layout.pipeline_model_parallel_size;
    for (const int64_t rounds : {1, 2, 4}) {
      if (rounds > 1 && (pipeline == 1 || pipeline * rounds > layers_)) break;
      layout.virtual_pipeline_model_parallel_size = rounds;
      for (const bool by_sequence : {true, false}) {
        if (by_sequence && layout.tensor_model_parallel_size == 1) continue;
        layout.sequence_parallel = by_sequence;
        for (const Strategy& strategy : strategies(layout)) consider(layout, strategy, best);
      }
    }
    return *best;
  }

 private:
  // What the activations of a step cost one rank of the pipeline.
  struct Work {
    double bytes = 0;
    double seconds = 0;  // This and the rest are for one micro-batch.
    double sent = 0;
    double calls = 0;
  };

  std::vector<Strategy> strategies(const Recipe& layout) const {
    const int own_layers = layers_of_a_stage(layout, layers_);
    std::vector<Recompute> choices = allowed_recomputation(layout, own_layers);
    for (const int blocks : {(own_layers + 1) / 2, own_layers}) {
      if (blocks > choices.back().blocks) choices.push_back({true, blocks});
    }
    const int64_t row = padded_length(workload_.longest_row);
    std::vector<Strategy> all;
    for (const Recompute& recompute : choices) {
      int64_t tokens = std::max(row, layout.micro_batch_tokens);
      do {
        all.push_back({tokens, recompute});
        tokens *= 2;
      } while (layout.micro_batch_tokens == 0 &&
               tokens <= std::min<double>(tokens_, kLargestMicroBatch));
    }
    return all;
  }

  Work work_of(const Recipe& layout, const Strategy& strategy, int place, int64_t micro_batches) {
    Mesh mesh(static_cast<int>(layout.pipeline_model_parallel_size), place, nullptr);
    const Pipeline pipeline{&mesh.add_axis("pipeline", mesh.size, 1), stages_in(layout), layers_};
    const std::map<int, int64_t> waiting = most_waiting(pipeline, micro_batches);
    Work work;
    double working = 0;
    for (int stage = place; stage < pipeline.stages; stage += mesh.size) {
      const int first = pipeline.first_block(stage);
      const int neighbours = (stage > 0 ? 1 : 0) + (stage + 1 < pipeline.stages ? 1 : 0);
      if (neighbours > 0)
        work.sent += neighbours * costs_.cost(layout, 0, {}, strategy.micro_batch_tokens).relayed;
      for (int layer = first; layer < pipeline.first_block(stage + 1); ++layer) {
        const bool is_recomputed = layer - first < strategy.recompute.blocks;
        const LayerCost cost =
            costs_.cost(layout, layer, {strategy.recompute.cheap, is_recomputed ? 1 : 0},
                        strategy.micro_batch_tokens);
        work.bytes += cost.kept * waiting.at(stage);
        working = std::max(working, cost.working);
        work.seconds += cost.seconds;
        work.sent += cost.sent;
        work.calls += cost.calls;
      }
    }
    work.bytes += working;
    return work;
  }

  State state_of(const Recipe& layout, int place) const {
    const Pipeline pipeline{nullptr, stages_in(layout), layers_};
    const auto is_here = [&](int64_t layer) {
      return pipeline.stage_of(static_cast<int>(layer)) % layout.pipeline_model_parallel_size ==
             place;
    };
    State state;
    for (const WeightGroup& each : costs_.weight_groups()) {
      if (std::ranges::none_of(each.layers, is_here)) continue;
      const double share = 1.0 / each.pieces(layout);
      const int64_t copies =
          data_ranks(layout) / (each.by_expert ? layout.expert_model_parallel_size : 1);
      const auto from = [&](Sharding stage) { return layout.sharding >= stage && copies > 1; };
      const auto held = [&](double bytes, Sharding stage) {
        return bytes * share / (from(stage) ? copies : 1);
      };
      state.bytes += held(each.weights, Sharding::weights) +
                     held(each.gradients, Sharding::gradients) +
                     held(each.moments, Sharding::optimizer);
      state.updated += held(2 * each.gradients + each.moments, Sharding::optimizer);
      state.transient = std::max(
          state.transient, share * ((from(Sharding::gradients) ? 2 * each.largest_gradient : 0) +
                                    (from(Sharding::weights) ? each.weights : 0)));
      // A ring sends all but a rank's own piece, once to reduce and once to gather.
      const double others = share * (1 - 1.0 / copies);
      if (from(Sharding::gradients)) {
        state.sent_for_micro_batch += others * each.gradients;
      } else {
        state.sent_for_step += 2 * others * each.gradients;
      }
      if (from(Sharding::weights)) {
        state.sent_for_micro_batch += 2 * others * each.weights;
      } else if (from(Sharding::optimizer)) {
        state.sent_for_step += others * each.gradients;
      }
      state.sent_for_step += 2 * (1 - 1.0 / layout.context_parallel_size) * share * each.gradients;
    }
    state.transient += std::min(kBucketBytes, state.sent_for_micro_batch + state.sent_for_step);
    return state;
  }

  void consider(Recipe& layout, const Strategy& strategy, std::optional<LayoutEstimate>& best) {
    const auto places = static_cast<int>(layout.pipeline_model_parallel_size);
    const int64_t rounds = layout.virtual_pipeline_model_parallel_size;
    const int64_t micro_batches = round_up(
        static_cast<int64_t>(std::ceil(std::min(rows_, tokens_ / strategy.micro_batch_tokens))),
        rounds > 1 ? places : 1);
    std::vector<Work> works;
    works.reserve(places);
    for (int place = 0; place < places; ++place)
      works.push_back(work_of(layout, strategy, place, micro_batches));
    const double link = link_speed(layout, device_);
    for (const Sharding sharding :
         {Sharding::none, Sharding::optimizer, Sharding::gradients, Sharding::weights}) {
      if (data_ranks(layout) == 1 && sharding != Sharding::none) break;
      layout.sharding = sharding;
      LayoutEstimate next{.strategy = strategy,
                          .bubble = (places - 1.0) / (places - 1 + micro_batches * rounds)};
      double for_micro_batch = 0;
      double for_step = 0;
      for (int place = 0; place < places; ++place) {
        const Work& work = works[place];
        const State state = state_of(layout, place);
        const double sent = work.sent + state.sent_for_micro_batch;
        next.memory = std::max(
            next.memory, other_ + static_cast<int64_t>(state.bytes + state.transient + work.bytes));
        next.sent = std::max(next.sent, sent * micro_batches + state.sent_for_step);
        for_micro_batch =
            std::max(for_micro_batch, work.seconds + sent / link + work.calls * kSecondsPerHop);
        for_step =
            std::max(for_step, state.sent_for_step / link + kUpdatePasses * state.updated /
                                                                device_.rates().bytes_per_second);
      }
      next.fits = next.memory <= kUsableShare * budget_;
      next.tokens_per_second = tokens_ * data_ranks(layout) /
                               (micro_batches * for_micro_batch / (1 - next.bubble) + for_step);
      if (best && !is_better(next, *best, kWorthwhile)) continue;
      next.layout = layout;
      best = std::move(next);
    }
  }

  static int stages_in(const Recipe& layout) {
    return static_cast<int>(layout.pipeline_model_parallel_size *
                            layout.virtual_pipeline_model_parallel_size);
  }

  LayerCosts costs_;
  Device& device_;
  const Workload& workload_;
  int layers_;
  int64_t budget_, other_;
  double rows_ = 0, tokens_ = 0;  // What a data rank takes in a step.
};

// With only data ranks to choose from, the lowest ZeRO stage that fits sends the least.
LayoutEstimate best_zero_stage(const Job& job, Device& device, const Workload& workload) {
  LayoutEstimate found{job.recipe};
  for (const Sharding stage :
       {Sharding::none, Sharding::optimizer, Sharding::gradients, Sharding::weights}) {
    found.layout.sharding = stage;
    const Plan plan = plan_ranks(job, found.layout, device, workload)[0];
    found = {found.layout, plan.strategy, plan.memory.total(), plan.fits(), 0, 0, 1};
    for (const auto& [name, sent] : plan.traffic) found.sent += static_cast<double>(sent.bytes);
    if (found.fits) break;
  }
  return found;
}

}  // namespace

std::string LayoutEstimate::keys() const {
  const auto& [cheap, blocks] = strategy.recompute;
  std::string text = fmt::format("{} micro_batch_tokens={}", layout_keys(layout_of(layout)),
                                 strategy.micro_batch_tokens);
  if (blocks > 0) {
    text += fmt::format(
        " recompute_granularity=full recompute_method=block recompute_num_layers={}", blocks);
  } else if (cheap) {
    text += " recompute_granularity=selective";
  }
  return std::string(trim(text));
}

Recipe with_choice(Recipe recipe, const LayoutChoice& choice) {
  recipe = with_layout(std::move(recipe), choice.layout);
  const auto& [tokens, recompute, chunks] = choice.strategy;
  if (tokens > 0) recipe.micro_batch_tokens = tokens;
  if (recompute.blocks > 0) {
    recipe.recompute_granularity = RecomputeGranularity::full;
    recipe.recompute_method = RecomputeMethod::block;
    recipe.recompute_num_layers = recompute.blocks;
  } else if (recompute.cheap) {
    recipe.recompute_granularity = RecomputeGranularity::selective;
  }
  return recipe;
}

std::vector<LayoutEstimate> rank_layouts(const Job& job, Device& device, const Workload& workload) {
  const ModelSpec spec = job.source.spec();
  if (spec.head.task != Task::text_generation) return {best_zero_stage(job, device, workload)};
  std::vector<Recipe> layouts;
  for (const ParallelLayout& layout : possible_layouts(layout_of(job.recipe), spec))
    layouts.push_back(with_layout(job.recipe, layout));
  Estimator estimator(job, layouts, device, workload);
  std::vector<LayoutEstimate> ranked;
  ranked.reserve(layouts.size());
  for (const Recipe& layout : layouts) ranked.push_back(estimator.best_of(layout));
  std::ranges::stable_sort(
      ranked, [](const LayoutEstimate& a, const LayoutEstimate& b) { return is_better(a, b, 1); });
  return ranked;
}

}  // namespace proa
