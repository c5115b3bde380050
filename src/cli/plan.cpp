#include "train/plan.h"

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "core/log.h"
#include "core/strings.h"
#include "train/job.h"

namespace proa {
namespace {

int64_t count(const Parameters& parameters, bool (*counts)(const Parameter&)) {
  int64_t total = 0;
  for (const Parameter& each : parameters) total += counts(each) ? element_count(each.shape) : 0;
  return total;
}

// A plan is often made away from the data, or from config.json alone.
Workload expected_workload(Job& job, const DecoderSpec& spec) {
  try {
    const Dataset data = job.train_data();
    Schedule schedule(job.recipe, data);
    Workload workload = workload_of(schedule);
    if (job.recipe.do_eval) workload.add_evaluation(job.eval_data());
    return workload;
  } catch (const InputError& error) {
    Workload workload = workload_of(job.recipe, spec);
    inform("every row is taken to have {} tokens, because {}", workload.longest_row, error.what());
    return workload;
  }
}

}  // namespace

void run_plan(const RecipeOptions& options) {
  const Recipe recipe = parse_recipe(options.arguments);
  Job job(recipe, !recipe.lora_path.empty() ? ModelParts::all
                  : !recipe.train_dataset_path.empty() || !recipe.dataset.empty()
                      ? ModelParts::tokenizer
                      : ModelParts::config);
  const auto model =
      job.open_for_training(recipe.continue_training ? Weights::assumed : Weights::random);
  const Workload workload = expected_workload(job, model->decoder.spec());
  const CompileOptions placement = compile_options(recipe, *model);
  const Optimizer optimizer(tunable_parameters(*model), optimizer_settings(recipe, placement));
  const Plan plan =
      choose_plan(recipe, placement, *model, optimizer, workload, recipe.micro_batch_tokens);

  const int64_t parameters =
      count(model->decoder.parameters, [](const Parameter& each) { return !each.is_buffer; });
  const int64_t trainable =
      count(tunable_parameters(*model), [](const Parameter& each) { return each.trainable; });
  const MemoryUse& memory = plan.memory;
  const std::vector<std::pair<std::string, int64_t>> kinds{{"weights", memory.weights},
                                                           {"gradients", memory.gradients},
                                                           {"optimizer", memory.optimizer},
                                                           {"activations", memory.activations},
                                                           {"other", memory.other}};
  if (options.json) {
    Json by_kind;
    for (const auto& [kind, bytes] : kinds) by_kind[kind] = bytes;
    fmt::print("{}\n", to_json_line({{"parameters", parameters},
                                     {"trainable_parameters", trainable},
                                     {"flops_per_token", plan.flops_per_token},
                                     {"peak_memory", memory.total()},
                                     {"memory", by_kind},
                                     {"fits", plan.fits()},
                                     {"micro_batch_tokens", plan.strategy.part_tokens},
                                     {"recomputed_layers", plan.strategy.recompute.blocks},
                                     {"expert_chunks", plan.strategy.expert_chunks}}));
  } else {
    fmt::print("parameters     {} ({} trainable)\n", parameters, trainable);
    fmt::print("work           {:.3g} GFLOP a token\n", plan.flops_per_token / 1e9);
    fmt::print("strategy       {}\n", to_string(plan.strategy));
    fmt::print("peak memory    {} of {}\n", format_bytes(memory.total()),
               format_bytes(plan.budget));
    for (const auto& [kind, bytes] : kinds) fmt::print("  {:<12} {}\n", kind, format_bytes(bytes));
  }
  if (!plan.fits()) warn("{}", explain_misfit(plan, recipe, workload));
}

}  // namespace proa
