#include "train/trainer.h"

#include <fmt/ranges.h>
#include "train/sources.h"

#include <algorithm>

#include "core/host.h"
#include "core/log.h"
#include "core/random.h"
#include "engine/compiler/passes.h"
#include "engine/distributed/comm/launch.h"
#include "models/companions.h"
#include "models/layouts.h"
#include "models/sharding.h"
#include "train/compile_options.h"
#include "train/frozen_model.h"
#include "train/precision.h"
#include "train/scoring.h"
#include "train/untrained_tokens.h"
#include "train/warnings.h"

namespace proa {
namespace {

std::unique_ptr<Model> open_model(Job& job) {
  job.fit_head_to_data();
  return job.open_for_training(weights_of(job.recipe));
}

int64_t trained_elements(const Optimizer& optimizer) {
  int64_t count = 0;
  for (const auto& [name, sum] : optimizer.gradients()) count += sum.type().elements();
  return count;
}

}  // namespace

Trainer::Trainer(const Recipe& given, ProcessGroup& ranks, Extensions extensions)
    : group_(ranks),
      extensions_(std::move(extensions)),
      job_(open_job(given)),
      model_(open_model(job_)),
      data_(open_train_data()),
      eval_data_(recipe_.do_eval ? job_.eval_data() : Dataset()),
      eval_prompts_(recipe_.do_eval && !recipe_.metrics.empty() ? job_.eval_prompts() : Dataset()),
      sampler_(recipe_, data_, job_.objective().reuse(recipe_)),
      schedule_(recipe_, sampler_.steps_per_epoch()),
      objective_(make_objective(recipe_, *model_,
                                std::max(sampler_.most_examples(), eval_data_.example_count()),
                                extensions_)),
      options_(compile_options(recipe_, *model_)),
      optimizer_(tunable_parameters(*model_), optimizer_settings(recipe_, options_)),
      folder_(recipe_, job_.source, identity(), schedule_.steps(), ranks),
      saved_parts_{
          *model_,
          [this](const fs::path& folder) {
            save_companions(job_.source, job_.tokenizer_folder(), job_.chat_template(), folder);
            save_columns(recipe_, folder);
          },
          [this](int64_t step, const fs::path& folder) { objective_->save(step, folder); }} {
  set_precision(recipe_, precision_on(*options_.device, given));
  if (ranks.leads() && !folder_.is_finished()) warn_about_setup(job_.recipe, *model_);
  parallelize(*model_, &optimizer_, ranks);
}

// The data may train tokens whose rows the adapter must then hold.
Dataset Trainer::open_train_data() {
  Dataset data = job_.train_data();
  if (predicts_tokens(model_->network.spec().head.task))
    train_untrained_tokens(job_, *model_, data);
  return data;
}

Identity Trainer::identity() const {
  Identity found = identity_of(recipe_, *model_, data_);
  if (const FrozenModel* frozen = objective_->frozen_model())
    found["frozen_model_fingerprint"] = frozen->fingerprint();
  return found;
}

// Returns the facts that all ranks must agree on, as this rank finds them.
Identity Trainer::view_of_rank(const std::vector<Checkpoint>& checkpoints) const {
  Identity found = folder_.identity();
  found["the evaluation data's checksum"] = fmt::format("{:016x}", eval_data_.checksum());
  found["the layout"] = describe_layout(group_.layout);
  found["the number of steps"] = std::to_string(schedule_.steps());
  found["the precision"] = name_of(stores_narrow(options_) ? options_.precision : DType::f32);
  std::vector<int64_t> steps(checkpoints.size());
  std::ranges::transform(checkpoints, steps.begin(), &Checkpoint::step);
  found["the usable checkpoints"] = fmt::format("[{}]", fmt::join(steps, ", "));
  return found;
}

// A resumed run keeps its micro-batch size if that still fits, so that it sums in the same order.
Plan Trainer::make_plan(const Workload& workload, int64_t earlier_tokens) const {
  const bool keeps_size = recipe_.micro_batch_tokens == 0 && earlier_tokens > 1;
  const auto plan_for = [&](int64_t tokens) {
    return choose_plan(recipe_, options_, *model_, optimizer_, workload, tokens, group_);
  };
  Plan plan = plan_for(keeps_size ? earlier_tokens : recipe_.micro_batch_tokens);
  if (keeps_size && group_.any(!plan.fits())) plan = plan_for(0);
  if (!plan.fits()) throw InputError("{}", explain_misfit(plan, recipe_, workload));
  return plan;
}

void Trainer::prepare(const std::vector<Checkpoint>& checkpoints) {
  if (group_.size() > 1) require_agreement(group_, view_of_rank(checkpoints));
  const Network& network = model_->network;
  Workload workload = workload_of(recipe_, sampler_, network.spec());
  workload.add_evaluation(recipe_, eval_data_, network.spec());
  workload.add_prompts(eval_prompts_, eval_prompts_.size());
  plan_ = make_plan(workload, checkpoints.empty() ? 0 : checkpoints[0].micro_batch_tokens);
  saved_parts_.micro_batch_tokens = plan_.strategy.micro_batch_tokens;

  const bool scores_train_data = objective_->companion() || objective_->scores_first();
  scoring_pattern_.reach =
      std::max(workload.longest_eval_row, scores_train_data ? workload.longest_row : 0);
  scorer_.emplace(network, *objective_, std::nullopt, options_, plan_.strategy.micro_batch_tokens,
                  scoring_pattern_, group_);
  train_step_.emplace(network, *objective_, optimizer_, options_, plan_.strategy,
                      workload.pattern(), loss_weights(recipe_), recipe_.augment, group_);
  if (generates(recipe_)) {
    generator_.emplace(recipe_, *model_, job_.tokenizer_folder(), options_, workload.generation,
                       group_);
  }
  if (eval_prompts_.size() > 0) reply_metrics_.emplace(recipe_, *generator_, eval_prompts_, group_);
  objective_->attach({{&data_, &eval_data_},
                      generator_ ? &*generator_ : nullptr,
                      extensions_.rewards,
                      &options_,
                      &group_});
  job_.chat_template();  // A fault in it should not wait for the first save.
  model_->initialize(recipe_.seed);
  load_frozen_pieces(*model_);
}

void Trainer::begin(const Checkpoint* checkpoint) {
  saved_parts_.spare_bytes = options_.device->uses_host_memory()
                                 ? plan_.budget - plan_.memory.total()
                                 : available_memory() / ranks_on_host();
  options_.device->arena.reserve(plan_.arena_bytes);  // Growing would fault it in again.
  if (const std::optional<Companion> companion = objective_->companion())
    run_companion(*companion, checkpoint);
  if (checkpoint != nullptr) objective_->restore(checkpoint->step, checkpoint->folder);
  refresh_weights();
  if (group_.size() > 1) inform("{} ranks: {}", group_.size(), describe_layout(group_.layout));
  inform("training {} parameters for {} steps of {} rows on {}: {}, in about {}",
         trained_elements(optimizer_), schedule_.steps(), global_batch_size(recipe_),
         describe_device(options_), to_string(plan_.strategy, model_->network.spec()),
         format_bytes(group_.max(plan_.memory.total())));
}

void Trainer::run_companion(const Companion& companion, const Checkpoint* checkpoint) {
  const auto precompute = [&](BatchRunner& runner) {
    // The steps that are done can be skipped only if no later epoch draws their rows again.
    const int64_t epoch = sampler_.steps_per_epoch();
    const bool skips_done = checkpoint != nullptr && schedule_.steps() <= epoch;
    companion_seconds_ =
        precompute_companion(runner, sampler_, skips_done ? checkpoint->step + 1 : 1,
                             std::min(schedule_.steps(), epoch));
    if (recipe_.do_eval) precompute_companion(runner, objective_kind(), eval_data_);
  };
  if (companion.source) {
    return with_companion(*companion.source, recipe_, *objective_,
                          plan_.strategy.micro_batch_tokens, scoring_pattern_, group_, precompute);
  }
  if (checkpoint != nullptr) model_->initialize(recipe_.seed);
  refresh_weights();
  precompute(*scorer_);
  if (checkpoint != nullptr) model_->restore_trained(checkpoint->folder);
}

void Trainer::refresh_weights() const {
  fill_working_copies(options_);
}

Trainer::StepResult Trainer::take_step(int64_t step, double learning_rate) {
  const std::vector<Example> examples = objective_->examples_for(step, sampler_.examples_of(step));
  const std::vector<const Example*> rows = pointers_to(examples);
  const uint64_t noise_key = random_bits(named_key(recipe_.seed, "dropout"), step);
  if (objective_->scores_first()) scorer_->run_first(rows);
  const auto [score, gradient_norm] =
      train_step_->run(rows, noise_key, folder_.earlier_steps() + step, learning_rate);
  return {score, gradient_norm,
          step <= companion_seconds_.size() ? companion_seconds_[step - 1] : 0};
}

std::optional<Score> Trainer::evaluate(const std::function<bool()>& should_stop) {
  std::optional<Score> score = score_all(*scorer_, objective_kind(), eval_data_, should_stop);
  if (score && reply_metrics_ && !reply_metrics_->add_to(*score, should_stop)) return std::nullopt;
  return score;
}

CardFacts Trainer::card() const {
  const Task task = model_->network.spec().head.task;
  return {
      .base = recipe_.continue_training ? job_.source.name : "",
      .is_adapter = model_->lora.has_value(),
      .task = task == Task::speech_recognition ? "automatic-speech-recognition" : name_of(task)};
}

std::string_view Trainer::unit() const {
  return model_->network.spec().takes_tokens() ? "tokens" : "images";
}

}  // namespace proa
