#include "train/plan.h"

#include <algorithm>

#include "core/host.h"
#include "core/strings.h"

namespace proa {
namespace {

constexpr double kSlack = 1.03;
constexpr int64_t kSampledSteps = 32;
constexpr int64_t kLargestPart = 16384;  // Unless a row is longer. By then nothing is gained.

// The code, the tokenizer and the threads' packing buffers; and the cached programs.
constexpr int64_t kProcessBytes = 40 << 20;
constexpr int64_t kBytesPerLaunch = 900;

std::vector<Recompute> allowed_recomputation(const Recipe& recipe, int layers) {
  using enum RecomputeGranularity;
  const RecomputeGranularity granularity = recipe.recompute_granularity;
  if (granularity == selective || granularity == core_attn) return {{.cheap = true}};
  if (granularity != full && !recipe.recompute) return {{}, {.cheap = true}};
  if (recipe.recompute_method == RecomputeMethod::uniform) return {{true, layers}};
  return {{true, static_cast<int>(std::min<int64_t>(layers, recipe.recompute_num_layers))}};
}

class Planner {
 public:
  Planner(const Recipe& recipe, const Model& model, const Optimizer& optimizer,
          const Workload& workload)
      : recipe_(recipe), model_(model), optimizer_(optimizer), workload_(workload) {
    base_.budget = recipe.max_memory > 0 ? recipe.max_memory : available_memory();
    MemoryUse& memory = base_.memory;
    for (const Parameters* group : {&model.decoder.parameters, &model.lora_parameters}) {
      for (const Parameter& parameter : *group) {
        memory.weights += parameter.value().type().bytes();
        if (parameter.trainable) memory.gradients += parameter.state.type().bytes();
      }
    }
    for (const auto& moment : optimizer.moments()) memory.optimizer += moment.second.type().bytes();
    memory.other = kProcessBytes + workload.data_bytes;
  }

  Plan choose(int64_t part_tokens) {
    const auto layers = static_cast<int>(model_.decoder.spec().layers.size());
    const std::vector<Recompute> allowed = allowed_recomputation(recipe_, layers);
    const std::vector<Cut> cuts =
        part_tokens > 0 ? std::vector{cut_to(part_tokens)} : possible_cuts();
    std::vector<std::pair<double, Strategy>> by_time;
    for (const Recompute& recompute : allowed) {
      for (const Cut& cut : cuts)
        by_time.push_back({seconds(cut, recompute), {cut.budget, recompute}});
    }
    std::ranges::stable_sort(by_time, {}, [](const auto& entry) { return entry.first; });
    const auto fastest =
        std::ranges::find_if(by_time, [&](const auto& entry) { return plan(entry.second).fits(); });
    if (fastest == by_time.end()) return fewest_blocks({cuts[0].budget, allowed.back()}, layers);

    Plan leanest = plan(fastest->second);
    for (const Recompute& recompute : allowed) {
      const auto smallest = std::ranges::find_if(
          cuts, [&](const Cut& cut) { return seconds(cut, recompute) <= kSlack * fastest->first; });
      if (smallest == cuts.end()) continue;
      const Plan candidate = plan({smallest->budget, recompute});
      if (candidate.memory.total() < leanest.memory.total()) leanest = candidate;
    }
    return leanest;
  }

 private:
  // What a budget does to the sampled steps.
  struct Cut {
    int64_t budget = 0;
    int64_t parts = 0;
    int64_t tokens = 0;
    int64_t largest_part = 0;
    int64_t smallest_part = INT64_MAX;
  };

  Cut cut_to(int64_t budget) const {
    Cut result{budget};
    for (const std::vector<int64_t>& lengths : workload_.steps) {
      for (const Part& part : cut(lengths, budget)) {
        const int64_t padded = padded_length(part.tokens);
        result = {budget, result.parts + 1, result.tokens + padded,
                  std::max(result.largest_part, padded), std::min(result.smallest_part, padded)};
      }
    }
    return result;
  }

  // From one row at a time up to whole steps. Each has fewer parts than the one before.
  std::vector<Cut> possible_cuts() const {
    std::vector<Cut> cuts{cut_to(padded_length(workload_.longest_row))};
    for (int64_t budget = cuts[0].budget;
         budget < kLargestPart && cuts.back().parts > workload_.steps.size();) {
      budget = padded_length(budget + budget / 4);
      Cut next = cut_to(budget);
      next.budget = std::max(next.largest_part, cuts[0].budget);
      if (next.parts < cuts.back().parts) cuts.push_back(next);
    }
    return cuts;
  }

  const Cost& cost(int64_t tokens, const Recompute& recompute) {
    const auto [entry, is_new] = costs_.try_emplace({tokens, recompute.cheap, recompute.blocks});
    if (is_new) {
      CompileOptions options = compile_options(recipe_);
      options.recompute = recompute;
      entry->second =
          Engine(model_.decoder, &optimizer_, options, tokens, workload_.typical_row).cost(tokens);
    }
    return entry->second;
  }

  // A part costs a fixed time, for reading the weights, and a time for each token.
  double seconds(const Cut& cut, const Recompute& recompute) {
    const int64_t row = padded_length(workload_.longest_row);
    const double one = cost(row, recompute).seconds;
    const double per_token = (cost(2 * row, recompute).seconds - one) / row;
    return cut.parts * (one - per_token * row) + cut.tokens * per_token;
  }

  Plan plan(const Strategy& strategy) {
    const Cut cut = cut_to(strategy.part_tokens);
    const int64_t tokens = padded_length(std::clamp(strategy.part_tokens, workload_.longest_row,
                                                    workload_.longest_row * workload_.batch_size));
    const Cost& largest = cost(tokens, strategy.recompute);
    const int64_t programs =
        cut.smallest_part == cut.largest_part ? 1 : std::min<int64_t>(tokens / 16, 64);
    Plan result = base_;
    result.strategy = strategy;
    result.memory.activations = largest.arena_bytes;
    result.memory.other += programs * largest.launches * kBytesPerLaunch;
    result.flops_per_token = largest.flops / tokens;
    return result;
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

  const Recipe& recipe_;
  const Model& model_;
  const Optimizer& optimizer_;
  const Workload& workload_;
  Plan base_;
  std::map<std::tuple<int64_t, bool, int>, Cost> costs_;
};

}  // namespace

Workload workload_of(std::span<const Example> examples, Schedule& schedule) {
  Workload workload{.batch_size = schedule.batch_size()};
  double tokens = 0;
  double squares = 0;
  for (const Example& example : examples) {
    const int64_t length = input_length(example);
    workload.longest_row = std::max(workload.longest_row, length);
    workload.data_bytes += 8 * std::ssize(example.ids) + 160;
    tokens += length;
    squares += 1.0 * length * length;
  }
  workload.typical_row = static_cast<int64_t>(squares / tokens);
  // The sample does not depend on the run's length, so a longer run repeats a shorter one's steps.
  for (int64_t step = 1; step <= kSampledSteps; ++step) {
    std::vector<int64_t>& lengths = workload.steps.emplace_back();
    for (const int64_t row : schedule.rows_of(step)) lengths.push_back(input_length(examples[row]));
  }
  return workload;
}

Workload workload_of(const Recipe& recipe, const DecoderSpec& spec) {
  const int64_t length = spec.learned_positions > 0
                             ? std::min(spec.learned_positions, recipe.max_seq_len)
                             : recipe.max_seq_len;
  const int64_t rows = recipe.per_device_train_batch_size * recipe.gradient_accumulation_steps;
  return {{std::vector(std::min(rows, kLargestPart), length)}, rows, length, length};
}

Plan choose_plan(const Recipe& recipe, const Model& model, const Optimizer& optimizer,
                 const Workload& workload, int64_t part_tokens) {
  return Planner(recipe, model, optimizer, workload).choose(part_tokens);
}

std::string to_string(const Strategy& strategy) {
  const auto& [cheap, blocks] = strategy.recompute;
  return fmt::format("parts of up to {} tokens, recomputing {}", strategy.part_tokens,
                     blocks > 0 ? fmt::format("{} whole layers", blocks)
                     : cheap    ? "norms and activations"
                                : "nothing");
}

std::string explain_misfit(const Plan& plan, const Recipe& recipe, const Workload& workload) {
  const MemoryUse& memory = plan.memory;
  std::vector<std::string> remedies;
  if (recipe.max_memory > 0) remedies.emplace_back("a higher max_memory");
  if (recipe.fine_tuning == FineTuning::full) remedies.emplace_back("fine_tuning=lora");
  if (memory.total() - memory.optimizer <= plan.budget) remedies.emplace_back("optim=sgd");
  if (memory.total() - memory.activations < plan.budget) {
    remedies.push_back(
        recipe.micro_batch_tokens > workload.longest_row
            ? "a lower micro_batch_tokens"
            : fmt::format("a max_seq_len below the longest row's {} tokens", workload.longest_row));
  }
  remedies.emplace_back("a smaller model");
  const std::vector<std::string_view> choices(remedies.begin(), remedies.end());
  return fmt::format(
      "this job needs at least {} of memory (weights {}, gradients {}, optimizer {}, activations "
      "{}), but {} is {}; try {}",
      format_bytes(memory.total()), format_bytes(memory.weights), format_bytes(memory.gradients),
      format_bytes(memory.optimizer), format_bytes(memory.activations),
      recipe.max_memory > 0 ? "max_memory" : "what is available", format_bytes(plan.budget),
      list_choices(choices));
}

}  // namespace proa
