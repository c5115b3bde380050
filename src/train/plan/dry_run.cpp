#include "train/plan/dry_run.h"

#include "core/log.h"
#include "core/quiet.h"
#include "core/strings.h"
#include "engine/check/choose.h"
#include "engine/device/gpu/cuda/cuda.h"
#include "models/sharding.h"

namespace proa {

DryRun::DryRun(const Job& job, Recipe layout, int rank, Device& device)
    : recipe(std::move(layout)),
      group(layout_of(recipe), rank, nullptr),
      model(job.open_for_training(recipe.continue_training ? Weights::assumed : Weights::random)),
      options(compile_options(recipe, *model, device)),
      optimizer(tunable_parameters(*model), optimizer_settings(recipe, options)) {
  parallelize(*model, &optimizer, group);
}

std::vector<Plan> plan_ranks(const Job& job, const Recipe& layout, Device& device,
                             const Workload& workload) {
  const Quiet quiet;
  const int64_t places = layout.pipeline_model_parallel_size;
  const auto rank_at = [&](int64_t place) {
    return static_cast<int>(place * layout.nproc / places);
  };
  std::vector<Plan> plans;
  for (int64_t place = 0; place < places; ++place) {
    DryRun own(job, layout, rank_at(place), device);
    plans.push_back(choose_plan(layout, own.options, *own.model, own.optimizer, workload,
                                layout.micro_batch_tokens, own.group));
  }
  Strategy agreed = plans[0].strategy;
  for (const Plan& plan : plans) agreed = most_frugal(agreed, plan.strategy);
  for (int64_t place = 0; place < places; ++place) {
    if (plans[place].strategy == agreed) continue;
    DryRun own(job, layout, rank_at(place), device);
    plans[place] =
        plan_of(agreed, layout, own.options, *own.model, own.optimizer, workload, own.group);
  }
  return plans;
}

ModelParts parts_to_plan_with(const Recipe& recipe) {
  if (!recipe.lora_path.empty()) return ModelParts::all;
  const bool has_data = !recipe.train_dataset_path.empty() || !recipe.dataset.empty();
  return has_data ? ModelParts::tokenizer : ModelParts::config;
}

Workload expected_workload(Job& job) {
  try {
    job.fit_head_to_data();
    const Dataset data = job.train_data();
    Sampler sampler(job.recipe, data, job.objective().reuse(job.recipe));
    Workload workload = workload_of(job.recipe, sampler, job.source.spec());
    if (job.recipe.do_eval) workload.add_evaluation(job.recipe, job.eval_data(), job.source.spec());
    if (job.recipe.do_eval && !job.recipe.metrics.empty()) {
      const Dataset prompts = job.eval_prompts();
      workload.add_prompts(prompts, prompts.size());
    }
    return workload;
  } catch (const InputError& error) {
    Workload workload = workload_of(job.recipe, job.source.spec());
    inform("every row is taken to have {} tokens, because {}", workload.longest_row, error.what());
    return workload;
  }
}

Device& device_to_plan_for(const Recipe& recipe) {
  try {
    return choose_device(recipe.device);
  } catch (const InputError& error) {
    if (lower_case(recipe.device) != "cuda" && lower_case(recipe.device) != "gpu") throw;
    inform("planning for {}, because {}", assumed_cuda_device().description(), error.what());
    return assumed_cuda_device();
  }
}

}  // namespace proa
