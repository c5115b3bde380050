#include "train/trainer.h"

#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

#include "compiler/profile.h"
#include "core/host.h"
#include "core/log.h"
#include "core/random.h"
#include "core/strings.h"
#include "models/companions.h"
#include "models/stored.h"
#include "train/learner.h"
#include "train/plan.h"
#include "train/preference_loss.h"
#include "train/progress.h"
#include "train/reference.h"
#include "train/run_folder.h"
#include "train/scoring.h"
#include "train/warnings.h"

namespace proa {
namespace {

constexpr std::string_view kOptimizerFile = "optimizer.safetensors";
constexpr const char* kLossScale = "loss_scale";

class Trainer {
 public:
  Trainer(const Recipe& recipe, const TrainingHooks& hooks)
      : hooks_(hooks),
        job_(open_job(recipe)),
        model_(job_.open_for_training(weights_of(recipe))),
        data_(job_.train_data()),
        eval_data_(recipe.do_eval ? job_.eval_data() : Dataset()),
        schedule_(recipe_, data_),
        objective_(make_objective(recipe_,
                                  std::max(schedule_.most_examples(), eval_data_.example_count()))),
        options_(compile_options(recipe, *model_)),
        optimizer_(tunable_parameters(*model_), optimizer_settings(recipe, options_)),
        folder_(recipe_, job_.source, identity_of(recipe, *model_, data_), schedule_.steps()) {}

  void run() {
    if (folder_.is_finished()) {
      inform("the run in {} is finished; set overwrite_output_dir=true to do it again",
             recipe_.output_dir);
      return;
    }
    try {
      finish();
    } catch (const DeviceError& error) {
      throw DeviceError("{}: {}; {}", options_.device->name, error.what(),
                        last_checkpoint_.empty()
                            ? "no checkpoint was saved yet"
                            : fmt::format("the same command resumes from {}{}",
                                          last_checkpoint_.string(), resume_caveat()));
    }
  }

 private:
  std::string_view resume_caveat() const {
    return recipe_.overwrite_output_dir ? " without overwrite_output_dir" : "";
  }

  void finish() {
    const int64_t done = prepare();
    std::optional<Profile> profile;
    if (recipe_.profile) profile.emplace();
    Progress progress(schedule_.steps(), recipe_.disable_tqdm);
    hooks_.on_first_step();
    for (int64_t step = done + 1; step <= schedule_.steps(); ++step) {
      take_step(step, progress);
      trust_last_checkpoint(step);
      after_step(step);
    }
    const std::string trace = profile ? profile->chrome_trace() : "";
    if (profile) inform("{}", profile->table());
    folder_.publish([&](const fs::path& folder) {
      save_model(folder, false);
      folder_.write_reports(folder, {fs::canonical(recipe_.output_dir).filename(),
                                     recipe_.continue_training ? job_.source.name : "",
                                     model_->lora.has_value(), to_yaml(recipe_)});
      if (profile) write_file(folder / "trace.json", trace);
    });
    folder_.mark_finished();
    trust_last_checkpoint(schedule_.steps());
    inform("wrote the {} to {} (peak memory {})", model_->lora ? "adapter" : "model",
           recipe_.output_dir, format_bytes(peak_resident_memory()));
  }

  // Plans the run and loads its state. Returns the steps that are done already.
  int64_t prepare() {
    const std::vector<Checkpoint> checkpoints = folder_.resumable();
    Workload workload = workload_of(schedule_);
    workload.add_evaluation(eval_data_);
    const Plan plan = make_plan(workload, checkpoints.empty() ? 0 : checkpoints[0].part_tokens);
    part_tokens_ = plan.strategy.part_tokens;
    const int64_t longest =
        std::max(workload.longest_eval_row, objective_->takes_pairs() ? workload.longest_row : 0);
    scorer_.emplace(model_->decoder, *objective_, std::nullopt, options_, part_tokens_,
                    AttentionPattern{0, longest});
    learner_.emplace(model_->decoder, *objective_, optimizer_, options_, plan.strategy,
                     workload.rows(), loss_weights(recipe_));
    warn_about_setup(job_, *model_, data_);
    job_.chat_template();  // A fault in it should not wait for the first save.

    const Checkpoint* checkpoint = restore_newest(checkpoints);
    folder_.begin(checkpoint);
    last_checkpoint_ = checkpoint != nullptr ? checkpoint->folder : fs::path();
    options_.device->arena.reserve(plan.memory.activations);  // Growing would fault it in again.
    if (needs_reference(recipe_)) take_reference(checkpoint);
    fill_working_copies(options_);
    inform("training {} parameters for {} steps of {} rows on {}: {}, in about {}",
           plan.memory.gradients / sizeof(float), schedule_.steps(), schedule_.batch_size(),
           describe_placement(options_), to_string(plan.strategy),
           format_bytes(plan.memory.total()));
    return checkpoint != nullptr ? checkpoint->step : 0;
  }

  // The reference is the model as the run began, also when that is resumed.
  void take_reference(const Checkpoint* checkpoint) {
    if (checkpoint != nullptr) model_->initialize(recipe_.seed);
    fill_working_copies(options_);
    reference_seconds_ =
        score_reference(*scorer_, schedule_, checkpoint != nullptr ? checkpoint->step : 0);
    if (recipe_.do_eval) score_reference(*scorer_, eval_data_);
    if (checkpoint != nullptr) model_->restore_trained(checkpoint->folder);
  }

  // A resumed run keeps its cut if that still fits.
  Plan make_plan(const Workload& workload, int64_t earlier_cut) const {
    const bool keeps_cut = recipe_.micro_batch_tokens == 0 && earlier_cut > 0;
    Plan plan = choose_plan(recipe_, options_, *model_, optimizer_, workload,
                            keeps_cut ? earlier_cut : recipe_.micro_batch_tokens);
    if (!plan.fits() && keeps_cut)
      plan = choose_plan(recipe_, options_, *model_, optimizer_, workload, 0);
    if (!plan.fits()) throw InputError("{}", explain_misfit(plan, recipe_, workload));
    return plan;
  }

  const Checkpoint* restore_newest(const std::vector<Checkpoint>& checkpoints) {
    model_->initialize(recipe_.seed);
    for (const Checkpoint& checkpoint : checkpoints) {
      try {
        restore_from(checkpoint);
        return &checkpoint;
      } catch (const InputError& error) {
        if (&checkpoint == &checkpoints.back()) throw;
        warn("skipping a damaged checkpoint: {}", error.what());
      }
    }
    return nullptr;
  }

  void restore_from(const Checkpoint& checkpoint) {
    verify(checkpoint);
    model_->restore_trained(checkpoint.folder);
    const fs::path file = checkpoint.folder / kOptimizerFile;
    const TensorMap saved = read_safetensors(file);
    for (const auto& [name, moment] : optimizer_.moments()) restore(moment, name, saved, file);
    if (optimizer_.loss_scale() && saved.contains(kLossScale)) {
      restore(optimizer_.loss_scale()->state(), kLossScale, saved, file);
    }
    inform("resuming from {}", checkpoint.folder.string());
    if (checkpoint.total_steps != schedule_.steps()) {
      warn(
          "the run had {} steps and now has {}; the learning rate follows the new schedule from "
          "here",
          checkpoint.total_steps, schedule_.steps());
    }
  }

  void take_step(int64_t step, Progress& progress) {
    const auto start = std::chrono::steady_clock::now();
    const std::vector<Example> examples = schedule_.examples_of(step);
    const std::vector<const Example*> rows = pointers_to(examples);
    const double learning_rate = schedule_.learning_rate(step);
    const uint64_t noise_key = random_bits(named_key(recipe_.seed, "dropout"), step);
    if (couples_pairs(recipe_)) scorer_->run(rows, noise_key);
    const auto [score, gradient_norm] = learner_->step(rows, noise_key, step, learning_rate);
    require_finite("loss", score.loss, step);
    require_finite("gradient", gradient_norm, step);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

    const bool is_logged =
        step == schedule_.steps() || schedule_.is_due(Interval::steps, recipe_.logging_steps, step);
    progress.report(step, score.loss, score.tokens, elapsed.count(), is_logged);
    if (!is_logged) return;
    Json line{
        {"step", step},
        {"loss", score.loss},
        {"grad_norm", gradient_norm},
        {"learning_rate", learning_rate},
        {"tokens", score.tokens},
        {"trained_tokens", score.trained_tokens},
        {"step_seconds",
         elapsed.count() + (step <= reference_seconds_.size() ? reference_seconds_[step - 1] : 0)}};
    if (optimizer_.loss_scale()) line[kLossScale] = optimizer_.loss_scale()->value();
    for (const auto& [name, value] : score.figures) line[std::string(name)] = value;
    log(line);
  }

  void after_step(int64_t step) {
    const bool is_last = step == schedule_.steps();
    const int64_t eval_period = recipe_.eval_steps > 0 ? recipe_.eval_steps : recipe_.logging_steps;
    if (recipe_.do_eval &&
        (is_last || schedule_.is_due(recipe_.evaluation_strategy, eval_period, step))) {
      if (const std::optional<Score> score = score_all(*scorer_, eval_data_, hooks_.should_stop)) {
        require_finite("evaluation loss", score->loss, step);
        inform("step {}/{}  eval loss {:.4f}", step, schedule_.steps(), score->loss);
        Json line{{"step", step}, {"eval_loss", score->loss}};
        for (const auto& [name, value] : score->figures) line[fmt::format("eval_{}", name)] = value;
        log(line);
      } else {
        warn("step {}: the evaluation was interrupted, so it is not logged", step);
      }
    }
    const bool stops = hooks_.should_stop() && !is_last;
    if (stops || schedule_.is_due(recipe_.save_strategy, recipe_.save_steps, step))
      save_checkpoint(step);
    if (stops) {
      throw Error("interrupted after step {}; saved {}, from which the same command resumes{}",
                  step, last_checkpoint_.string(), resume_caveat());
    }
  }

  // Weights can be finite and still give no finite loss, so older checkpoints stay until a step has
  // gone on from the newest.
  void trust_last_checkpoint(int64_t step) {
    if (good_checkpoint_ == last_checkpoint_) return;
    good_checkpoint_ = last_checkpoint_;
    folder_.prune_checkpoints(step);
  }

  void require_finite(std::string_view what, double value, int64_t step) const {
    if (std::isfinite(value)) return;
    throw Error(
        "step {}: the {} is not finite ({}), so the run stops; {}. Try a lower learning_rate, and "
        "check the model's weights",
        step, what, value,
        good_checkpoint_.empty() ? "no checkpoint has given a finite loss yet"
                                 : good_checkpoint_.string() + " is kept");
  }

  void log(const Json& line) {
    folder_.log_metrics(line);
    hooks_.on_metrics(line);
  }

  void save_model(const fs::path& folder, bool exact) {
    show_status("saving");
    model_->save(folder, exact);
    save_companions(job_.source, job_.tokenizer_folder(), job_.chat_template(), folder);
  }

  void save_checkpoint(int64_t step) {
    last_checkpoint_ = folder_.save_checkpoint(step, part_tokens_, [&](const fs::path& folder) {
      save_model(folder, true);
      std::vector<TensorSource> tensors;
      std::map<std::string, Variable> state = optimizer_.moments();
      if (optimizer_.loss_scale()) state[kLossScale] = optimizer_.loss_scale()->state();
      tensors.reserve(state.size());
      for (const auto& [name, variable] : state) {
        tensors.push_back(source_of(name, variable.type(), [value = variable] { return value; }));
      }
      write_safetensors(folder / kOptimizerFile, tensors);
    });
  }

  const TrainingHooks& hooks_;
  Job job_;
  const Recipe& recipe_ = job_.recipe;
  std::unique_ptr<Model> model_;
  Dataset data_;
  Dataset eval_data_;
  Schedule schedule_;
  std::unique_ptr<Objective> objective_;
  std::vector<double> reference_seconds_;  // By step.
  CompileOptions options_;
  Optimizer optimizer_;
  RunFolder folder_;
  int64_t part_tokens_ = 0;
  std::optional<Learner> learner_;
  std::optional<Engine> scorer_;
  fs::path last_checkpoint_;
  fs::path good_checkpoint_;
};

}  // namespace

void train(const Recipe& recipe, const TrainingHooks& hooks) {
  if (recipe.output_dir.empty())
    throw InputError("there is nowhere to write the run; set output_dir");
  Trainer(recipe, hooks).run();
}

}  // namespace proa
