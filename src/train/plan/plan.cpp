#include "train/plan/plan.h"

#include <algorithm>

#include "core/strings.h"
#include "engine/distributed/comm/launch.h"
#include "models/int8_weights.h"
#include "train/frozen_model.h"
#include "train/train_step.h"

namespace proa {
namespace {

// How much slower than the fastest a plan may be, to save memory. The estimates for a GPU flatter
// small micro-batches, whose products leave some of its processors idle.
constexpr double kSlack = 1.03;
constexpr double kSlackOnGpu = 1.01;
constexpr int64_t kMaxExpertChunks = 16;
constexpr int64_t kScoringTokens = 1024;

// The code, the tokenizer and the threads' packing buffers; and the cached programs.
constexpr int64_t kProcessBytes = 40 << 20;
constexpr int64_t kBytesPerLaunch = 900;
constexpr int64_t kTransportBytes = 24 << 20;

bool is_on_host(const CompileOptions& options) {
  return options.device->uses_host_memory();
}

Plan without_activations(const Recipe& recipe, const CompileOptions& options, const Model& model,
                         const Workload& workload, int ranks = 1) {
  Plan plan{.budget = memory_budget(recipe, *options.device, ranks),
            .largest_allocation = options.device->largest_allocation(),
            .has_fixed_rows = model.network.uses_batch_statistics()};
  for (const Parameters* group : {&model.network.parameters, &model.lora_parameters}) {
    for (const Parameter& parameter : *group) {
      plan.memory.weights += parameter.bytes();
      plan.largest_tensor = std::max(plan.largest_tensor, parameter.bytes());
    }
  }
  for (const auto& [weight, copy] : options.working_copies) {
    // A frozen weight that only products read never reaches the device.
    const bool is_read =
        weight.node().is_variable || (model.network.spec().takes_tokens() &&
                                      &weight.node() == &model.network.embedding().value().node());
    plan.memory.weights += copy.type().bytes() - (is_read ? 0 : weight.type().bytes());
  }
  if (options.int8) {
    for (const Parameter* matrix : frozen_matrices(model)) {
      const bool is_head =
          predicts_tokens(model.network.spec().head.task) && matrix == &model.network.lm_head();
      if (!options.device->int8_form({DType::f32, matrix->shape}, false) ||
          (is_head && !is_on_host(options)))
        continue;
      // Each direction has a copy, and a matrix that only products read then stays in its file.
      const bool is_mapped = matrix->shape.size() == 2 && !matrix->state && !is_head;
      plan.memory.weights += 2 * element_count(matrix->shape) - (is_mapped ? matrix->bytes() : 0);
    }
  }
  plan.memory.generation = generation_bytes(recipe, model, options, workload.generation);
  plan.memory.other = process_bytes(*options.device, workload, ranks);
  return plan;
}

std::string explain_allocation(const Plan& plan) {
  const bool is_weight = plan.largest_tensor > plan.largest_allocation;
  return fmt::format("the device allows at most {} in one allocation, but {} {}; try {}",
                     format_bytes(plan.largest_allocation),
                     is_weight ? "the largest weight takes" : "the activations take",
                     format_bytes(is_weight ? plan.largest_tensor : plan.arena_bytes),
                     is_weight ? "a smaller model or another device"
                               : "a lower max_seq_len or micro_batch_tokens");
}

int64_t scoring_bytes(const CompileOptions& options, const Model& model, const Workload& workload,
                      int64_t tokens, ProcessGroup& group = ProcessGroup::alone()) {
  // Without a gradient, no objective takes more than the default one.
  const std::unique_ptr<Objective> objective = make_objective(Recipe(), model, 1);
  return BatchRunner(model.network, *objective, std::nullopt, options, tokens,
                     workload.eval_pattern(), group)
      .cost(tokens, 1, true, workload.image_share)
      .arena_bytes;
}

class Planner {
 public:
  Planner(const Recipe& recipe, const CompileOptions& options, const Model& model,
          const Optimizer& optimizer, const Workload& workload, ProcessGroup& group)
      : recipe_(recipe),
        group_(group),
        options_(options),
        model_(model),
        optimizer_(optimizer),
        workload_(workload),
        base_(without_activations(recipe, options, model, workload, group.size())) {
    MemoryUse& memory = base_.memory;
    if (const FrozenModel* frozen = objective_->frozen_model()) memory.weights += frozen->bytes();
    for (const auto& moment : optimizer.moments()) memory.optimizer += held_bytes(moment.second);
    for (const auto& sum : optimizer.gradients()) memory.gradients += held_bytes(sum.second);
    const auto once_a_step = [&](const std::function<Updates()>& trace) {
      const Cost cost = Compiled(trace, options).cost();
      least_arena_ = std::max(least_arena_, cost.arena_bytes);
      add_traffic(base_.traffic, cost.traffic);
    };
    once_a_step([&] { return optimizer.step(); });
    if (group.size() > 1) {
      once_a_step([&] { return optimizer.compute_norm(); });
      once_a_step([&] { return sum_tied_gradients(optimizer, group); });
    }
    if (workload.longest_eval_row > 0) {
      least_arena_ = std::max(
          least_arena_, scoring_bytes(options, model, workload, workload.longest_eval_row, group));
    }
  }

  // The ranks may have different layers and budgets, so the most frugal choice of each kind wins.
  Plan agree(int64_t micro_batch_tokens) {
    Plan own = choose(micro_batch_tokens);
    if (group_.size() == 1) return own;
    const auto& [tokens, recompute, chunks] = own.strategy;
    return with_traffic(
        {-group_.max(-tokens),
         {group_.any(recompute.cheap), static_cast<int>(group_.max(recompute.blocks))},
         group_.max(chunks)});
  }

  Plan with_traffic(const Strategy& strategy) {
    Plan agreed = plan(strategy);
    const auto micro_batch = [&](bool is_last) -> const Cost& {
      return cost(longest_micro_batch(agreed.strategy), agreed.strategy, agreed.micro_batches,
                  is_last);
    };
    add_traffic(agreed.traffic, micro_batch(true).traffic);
    if (agreed.micro_batches > 1)
      add_traffic(agreed.traffic, micro_batch(false).traffic, agreed.micro_batches - 1);
    return agreed;
  }

 private:
  Plan choose(int64_t micro_batch_tokens) {
    // Batch norm makes the rows of a micro-batch part of the objective, so the recipe fixes them.
    if (model_.network.uses_batch_statistics())
      micro_batch_tokens = recipe_.per_device_train_batch_size * workload_.longest_row;
    // An encoder's blocks are recomputed together, as one layer.
    const int64_t depth = std::max<int64_t>(std::ssize(model_.network.spec().layers), 1);
    const auto layers =
        static_cast<int>((group_.stages != nullptr ? layers_of_a_stage(recipe_, depth) : depth) +
                         model_.network.mtp_heads());
    const std::vector<Recompute> allowed = allowed_recomputation(recipe_, layers);
    const std::vector<Split> splits =
        micro_batch_tokens > 0 ? std::vector{split_at(micro_batch_tokens)} : possible_splits();
    if (!base_.fits()) {
      const Plan least = plan({splits[0].budget, {true, layers}});
      // With several ranks, another layout helps more.
      return group_.size() > 1 ? least : fewest_chunks(least);
    }
    if (splits.size() == 1 && allowed.size() == 1)
      return made_to_fit({splits[0].budget, allowed[0]}, layers);
    std::vector<std::pair<double, Strategy>> by_time;
    for (const Recompute& recompute : allowed) {
      for (const Split& split : splits)
        by_time.push_back({seconds(split, recompute), {split.budget, recompute}});
    }
    std::ranges::stable_sort(by_time, {}, [](const auto& entry) { return entry.first; });
    const auto fastest =
        std::ranges::find_if(by_time, [&](const auto& entry) { return plan(entry.second).fits(); });
    if (fastest == by_time.end()) return made_to_fit({splits[0].budget, allowed.back()}, layers);

    const double limit = fastest->first * (is_on_host(options_) ? kSlack : kSlackOnGpu);
    Plan leanest = plan(fastest->second);
    for (const Recompute& recompute : allowed) {
      const auto smallest = std::ranges::find_if(
          splits, [&](const Split& split) { return seconds(split, recompute) <= limit; });
      if (smallest == splits.end()) continue;
      const Plan candidate = plan({smallest->budget, recompute});
      if (candidate.memory.total() < leanest.memory.total()) leanest = candidate;
    }
    return leanest;
  }

  // How a micro-batch size splits the sampled steps.
  struct Split {
    int64_t budget = 0;
    int64_t micro_batches = 0;
    int64_t tokens = 0;
    int64_t longest_micro_batch = 0;
    int64_t shortest_micro_batch = INT64_MAX;
    int64_t most_micro_batches = 0;  // In a step.
  };

  Split split_at(int64_t budget) const {
    Split result{budget};
    const int64_t longest_run = longest_shared_run(model_.network.spec());
    for (size_t step = 0; step < workload_.steps.size(); ++step) {
      const std::vector<int64_t>& lengths = workload_.steps[step];
      std::vector<int32_t> shared =
          workload_.shared.empty() ? std::vector<int32_t>(lengths.size()) : workload_.shared[step];
      const std::vector<Round> rounds =
          split_into_micro_batches(lengths, shared, longest_run, budget, group_.layout);
      result.most_micro_batches = std::max(result.most_micro_batches, std::ssize(rounds));
      for (const Round& round : rounds) {
        result.micro_batches += 1;
        result.tokens += round.tokens;
        result.longest_micro_batch = std::max(result.longest_micro_batch, round.tokens);
        result.shortest_micro_batch = std::min(result.shortest_micro_batch, round.tokens);
      }
    }
    return result;
  }

  // Returns splits from one row at a time up to whole steps, each with fewer micro-batches than the
  // last.
  std::vector<Split> possible_splits() const {
    std::vector<Split> splits{split_at(padded_length(workload_.longest_row))};
    for (int64_t budget = splits[0].budget;
         budget < kLargestMicroBatch && splits.back().micro_batches > workload_.steps.size();) {
      budget = padded_length(budget + budget / 4);
      Split next = split_at(budget);
      next.budget = std::max(next.longest_micro_batch, splits[0].budget);
      if (next.micro_batches < splits.back().micro_batches) splits.push_back(next);
    }
    return splits;
  }

  const Cost& cost(int64_t tokens, const Strategy& strategy, int64_t micro_batches, bool is_last) {
    const auto& [unused, recompute, chunks] = strategy;
    if (group_.stages == nullptr) micro_batches = 1;
    const auto [entry, is_new] =
        costs_.try_emplace({tokens, recompute.cheap, recompute.blocks, chunks, micro_batches,
                            is_last || group_.size() == 1});
    if (is_new) {
      CompileOptions options = options_;
      options.recompute = recompute;
      const BackwardPass backward{optimizer_, auxiliary_, chunks};
      entry->second = BatchRunner(model_.network, *objective_, backward, options, tokens,
                                  workload_.pattern(), group_)
                          .cost(tokens, micro_batches, is_last, workload_.image_share);
    }
    return entry->second;
  }

  // A micro-batch costs a fixed time, for reading the weights, and a time for each token. A
  // pipeline also idles while it fills and drains.
  double seconds(const Split& split, const Recompute& recompute) {
    const auto seconds_for = [&](int64_t tokens) {
      const Cost& micro_batch = cost(tokens, {tokens, recompute}, 1, false);
      double bytes = 0;
      for (const auto& [name, sent] : micro_batch.traffic) bytes += static_cast<double>(sent.bytes);
      return micro_batch.seconds + bytes / link_speed(recipe_, *options_.device);
    };
    const int64_t row = padded_length(workload_.longest_row);
    const double one = seconds_for(row);
    const double per_token = (seconds_for(2 * row) - one) / row;
    const double busy = split.micro_batches * (one - per_token * row) + split.tokens * per_token;
    return busy / (1 - group_.pipeline(1).idle_share(split.most_micro_batches));
  }

  int64_t longest_micro_batch(const Strategy& strategy) const {
    const int64_t own_batch = workload_.largest_batch / data_ranks(recipe_) +
                              (data_ranks(recipe_) > 1 ? workload_.longest_row : 0);
    return padded_length(std::clamp(strategy.micro_batch_tokens, workload_.longest_row, own_batch));
  }

  Plan plan(const Strategy& strategy) {
    const Split split = split_at(strategy.micro_batch_tokens);
    const int64_t tokens = longest_micro_batch(strategy);
    const Cost& largest = cost(tokens, strategy, split.most_micro_batches, true);
    const int64_t programs = split.shortest_micro_batch == split.longest_micro_batch
                                 ? 1
                                 : std::min<int64_t>(tokens / 16, 64);
    Plan result = base_;
    result.strategy = strategy;
    result.strategy.micro_batch_tokens = std::min(strategy.micro_batch_tokens, tokens);
    result.micro_batches = split.most_micro_batches;
    result.arena_bytes = std::max(largest.arena_bytes, least_arena_);
    result.memory.activations = result.arena_bytes + largest.stash_bytes;
    if (is_on_host(options_)) result.memory.other += programs * largest.launches * kBytesPerLaunch;
    result.flops_per_token = largest.flops / tokens;
    return result;
  }

  Plan made_to_fit(const Strategy& strategy, int layers) {
    const Plan as_given = plan(strategy);
    return as_given.fits() ? as_given : fewest_chunks(fewest_blocks(strategy, layers));
  }

  // Recomputes as few whole layers as will fit, or else all of them.
  Plan fewest_blocks(Strategy strategy, int layers) {
    int too_few = strategy.recompute.blocks;
    int enough = layers;
    while (enough - too_few > 1) {
      strategy.recompute.blocks = (too_few + enough) / 2;
      (plan(strategy).fits() ? enough : too_few) = strategy.recompute.blocks;
    }
    strategy.recompute.blocks = enough;
    return plan(strategy);
  }

  // The last resort: expert layers take their tokens in chunks, for as long as that saves memory.
  Plan fewest_chunks(Plan best) {
    while (!best.fits() && best.strategy.expert_chunks < kMaxExpertChunks) {
      Strategy strategy = best.strategy;
      strategy.expert_chunks *= 2;
      const Plan next = plan(strategy);
      if (next.memory.total() >= best.memory.total()) break;
      best = next;
    }
    return best;
  }

  const Recipe& recipe_;
  ProcessGroup& group_;
  const CompileOptions& options_;
  const Model& model_;
  const Optimizer& optimizer_;
  const Workload& workload_;
  Plan base_;
  std::unique_ptr<Objective> objective_ =
      make_objective(recipe_, model_, std::ssize(workload_.steps[0]));
  AuxiliaryLosses auxiliary_{model_.network, loss_weights(recipe_)};
  int64_t least_arena_ = 0;  // What the update and evaluation need.
  std::map<std::tuple<int64_t, bool, int, int64_t, int64_t, bool>, Cost> costs_;
};

}  // namespace

std::vector<Recompute> allowed_recomputation(const Recipe& recipe, int layers) {
  using enum RecomputeGranularity;
  const RecomputeGranularity granularity = recipe.recompute_granularity;
  if (granularity == selective || granularity == core_attn) return {{.cheap = true}};
  if (granularity != full && !recipe.recompute) return {{}, {.cheap = true}};
  if (recipe.recompute_method == RecomputeMethod::uniform) return {{true, layers}};
  return {{true, static_cast<int>(std::min<int64_t>(layers, recipe.recompute_num_layers))}};
}

int layers_of_a_stage(const Recipe& recipe, int64_t layers) {
  const int64_t places = recipe.pipeline_model_parallel_size;
  const int64_t stages = places > 1 ? places * recipe.virtual_pipeline_model_parallel_size : 1;
  return static_cast<int>(ceil_div(layers, stages));
}

// Ranks that are only planned are those that nproc would start on this host.
int64_t memory_budget(const Recipe& recipe, Device& device, int64_t ranks) {
  if (recipe.max_memory > 0) return recipe.max_memory;
  if (!device.uses_host_memory()) return device.available_memory();
  return device.available_memory() / (launched_ranks() > 0 ? ranks_on_host() : ranks);
}

int64_t process_bytes(const Device& device, const Workload& workload, int64_t ranks) {
  if (!device.uses_host_memory()) return 0;
  return kProcessBytes + workload.data_bytes + (ranks > 1 ? kTransportBytes : 0);
}

double link_speed(const Recipe& recipe, const Device& device) {
  if (recipe.link_speed > 0) return static_cast<double>(recipe.link_speed);
  return device.uses_host_memory() ? 2e9 : 25e9;
}

Strategy most_frugal(const Strategy& a, const Strategy& b) {
  return {
      std::min(a.micro_batch_tokens, b.micro_batch_tokens),
      {a.recompute.cheap || b.recompute.cheap, std::max(a.recompute.blocks, b.recompute.blocks)},
      std::max(a.expert_chunks, b.expert_chunks)};
}

int64_t choose_scoring_tokens(const Recipe& recipe, const CompileOptions& options,
                              const Model& model, const Workload& workload) {
  Plan plan = without_activations(recipe, options, model, workload);
  for (int64_t tokens = kScoringTokens;; tokens /= 2) {
    plan.memory.activations = plan.arena_bytes =
        scoring_bytes(options, model, workload, std::max(tokens, workload.longest_eval_row));
    if (plan.fits()) return tokens;
    if (tokens > workload.longest_eval_row) continue;
    if (plan.memory.total() <= plan.budget) throw InputError("{}", explain_allocation(plan));
    throw InputError(
        "scoring the longest row, of {} tokens, needs {} of memory, but the budget is {}; raise "
        "max_memory or lower max_seq_len",
        workload.longest_eval_row, format_bytes(plan.memory.total()), format_bytes(plan.budget));
  }
}

Plan choose_plan(const Recipe& recipe, const CompileOptions& options, const Model& model,
                 const Optimizer& optimizer, const Workload& workload, int64_t micro_batch_tokens,
                 ProcessGroup& group) {
  return Planner(recipe, options, model, optimizer, workload, group).agree(micro_batch_tokens);
}

Plan plan_of(const Strategy& strategy, const Recipe& recipe, const CompileOptions& options,
             const Model& model, const Optimizer& optimizer, const Workload& workload,
             ProcessGroup& group) {
  return Planner(recipe, options, model, optimizer, workload, group).with_traffic(strategy);
}

Work work_of_a_step(const Strategy& strategy, const Recipe& recipe, CompileOptions options,
                    const Model& model, const Optimizer& optimizer, const Workload& workload,
                    ProcessGroup& group) {
  Work work;
  const auto add = [&](const Cost& cost) {
    work = {work.launches + cost.launches, work.moved_bytes + cost.moved_bytes};
  };
  add(Compiled([&] { return sum_tied_gradients(optimizer, group); }, options).cost());
  add(Compiled([&] { return optimizer.compute_norm(); }, options).cost());
  add(Compiled([&] { return optimizer.step(); }, options).cost());

  const std::vector<int64_t>& lengths = workload.steps[0];
  const std::vector<int64_t>& labels =
      workload.first_labels.empty() ? lengths : workload.first_labels;
  const std::unique_ptr<Objective> objective = make_objective(recipe, model, std::ssize(lengths));
  AuxiliaryLosses auxiliary(model.network, loss_weights(recipe));
  options.recompute = strategy.recompute;
  BatchRunner runner(model.network, *objective,
                     BackwardPass{optimizer, auxiliary, strategy.expert_chunks}, options,
                     strategy.micro_batch_tokens, workload.pattern(), group);
  const std::vector<Round> rounds =
      split_into_micro_batches(lengths, strategy.micro_batch_tokens, group.layout);
  for (const Round& round : rounds) {
    add(runner.cost(round.tokens, std::ssize(rounds), &round == &rounds.back(),
                    workload.image_share, round.most([&](int64_t row) { return labels[row]; })));
  }
  return work;
}

std::string to_string(const Strategy& strategy, const ModelSpec& spec) {
  const auto& [cheap, blocks] = strategy.recompute;
  const int64_t chunks = strategy.expert_chunks;
  const int64_t tokens = strategy.micro_batch_tokens;
  return fmt::format(
      "micro-batches of up to {}, recomputing {}{}",
      spec.takes_tokens()
          ? fmt::format("{} tokens", tokens)
          : fmt::format("{} images", std::max<int64_t>(tokens / (media_tokens(spec) + 1), 1)),
      blocks > 0 ? fmt::format("{} whole layers", blocks)
      : cheap    ? "norms and activations"
                 : "nothing",
      chunks > 1 ? fmt::format(", with experts in {} chunks", chunks) : "");
}

std::string explain_misfit(const Plan& plan, const Recipe& recipe, const Workload& workload) {
  const MemoryUse& memory = plan.memory;
  if (memory.total() <= plan.budget) return explain_allocation(plan);
  std::vector<std::string> remedies;
  if (recipe.max_memory > 0) remedies.emplace_back("a higher max_memory");
  if (recipe.fine_tuning != FineTuning::lora) {
    remedies.emplace_back("fine_tuning=lora");
  } else if (recipe.weight_quantize_algo == WeightQuantization::none &&
             memory.total() - memory.weights * 2 / 3 <= plan.budget) {
    remedies.emplace_back("weight_quantize_algo=nf4");
  }
  if (recipe.optim == OptimizerKind::adamw &&
      memory.total() - memory.optimizer * 2 / 3 <= plan.budget) {
    remedies.emplace_back("optim=adamw_8bit");
  }
  if (memory.total() - memory.optimizer <= plan.budget) remedies.emplace_back("optim=sgd");
  if (memory.total() - memory.activations < plan.budget && !plan.has_fixed_rows) {
    remedies.push_back(
        recipe.micro_batch_tokens > workload.longest_row
            ? "a lower micro_batch_tokens"
            : fmt::format("a max_seq_len below the longest row's {} tokens",
                          std::max(workload.longest_row, workload.longest_eval_row)));
  }
  if (memory.generation > 0) remedies.emplace_back("a lower max_completion_length");
  if (plan.has_fixed_rows) remedies.emplace_back("a lower per_device_train_batch_size");
  if (recipe.nproc > 1 && !recipe.parallel_auto) remedies.emplace_back("parallel=auto");
  remedies.emplace_back("a smaller model");
  const std::vector<std::string_view> choices(remedies.begin(), remedies.end());
  return fmt::format(
      "this job needs at least {} of memory (weights {}, gradients {}, optimizer {}, activations "
      "{}{}), but {} is {}; try {}",
      format_bytes(memory.total()), format_bytes(memory.weights), format_bytes(memory.gradients),
      format_bytes(memory.optimizer), format_bytes(memory.activations),
      memory.generation > 0 ? ", KV cache " + format_bytes(memory.generation) : "",
      recipe.max_memory > 0 ? "max_memory" : "what is available", format_bytes(plan.budget),
      list_choices(choices));
}

}  // namespace proa
