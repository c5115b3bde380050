#include "train/trainer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

#include "comm/launch.h"
#include "compiler/evaluate.h"
#include "compiler/passes.h"
#include "compiler/profile.h"
#include "core/host.h"
#include "core/log.h"
#include "core/random.h"
#include "core/strings.h"
#include "models/companions.h"
#include "train/auto_layout.h"
#include "train/checkpoints.h"
#include "train/layout.h"
#include "train/learner.h"
#include "train/parallelize.h"
#include "train/plan.h"
#include "train/preference_loss.h"
#include "train/progress.h"
#include "train/reference.h"
#include "train/scoreboard.h"
#include "train/scoring.h"
#include "train/warnings.h"

namespace proa {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

class Trainer {
 public:
  Trainer(const Recipe& recipe, const TrainingHooks& hooks, Team& team)
      : hooks_(hooks),
        team_(team),
        job_(open_job(recipe)),
        model_(job_.open_for_training(weights_of(recipe))),
        data_(job_.train_data()),
        eval_data_(recipe.do_eval ? job_.eval_data() : Dataset()),
        schedule_(recipe_, data_),
        objective_(make_objective(recipe_,
                                  std::max(schedule_.most_examples(), eval_data_.example_count()))),
        options_(compile_options(recipe, *model_)),
        optimizer_(tunable_parameters(*model_), optimizer_settings(recipe, options_)),
        folder_(recipe_, job_.source, identity_of(recipe, *model_, data_), schedule_.steps(),
                team) {
    if (team.leads() && !folder_.is_finished()) warn_about_setup(job_, *model_, data_);
    parallelize(*model_, &optimizer_, team);
  }

  void run() {
    if (folder_.is_finished()) {
      inform("the run in {} is finished; set overwrite_output_dir=true to do it again",
             recipe_.output_dir);
      return;
    }
    try {
      finish();
    } catch (const DeviceError& error) {
      const int64_t saved = newest_checkpoint(true);
      throw DeviceError("{}: {}; {}", options_.device->name, error.what(),
                        saved == 0 ? "no checkpoint was saved yet"
                                   : fmt::format("the same command resumes from {}{}",
                                                 path_of(saved).string(), resume_caveat()));
    }
  }

 private:
  std::string_view resume_caveat() const {
    return recipe_.overwrite_output_dir ? " without overwrite_output_dir" : "";
  }

  void finish() {
    int64_t step = prepare();
    std::optional<Profile> profile;
    if (recipe_.profile) profile.emplace();
    Progress progress(schedule_.steps(), recipe_.disable_tqdm);
    hooks_.on_first_step();
    while (step < schedule_.steps() && !scoreboard_.has_lost_patience()) {
      if (schedule_.is_due(recipe_.save_strategy, recipe_.save_steps, ++step))
        checkpoints_.expect_save(spare_bytes_);
      take_step(step, progress);
      prune_checkpoints(false);
      after_step(step);
    }
    if (step < schedule_.steps()) {
      inform("stopping early after step {}: {} evaluations have brought no gain in {}", step,
             recipe_.early_stopping_patience, recipe_.metric_for_best_model);
    }
    const std::string trace = profile ? profile->chrome_trace() : "";
    if (profile) inform("{}", profile->table());
    newest_checkpoint(true);
    if (recipe_.load_best_model_at_end) go_back_to_best(step);
    publish(trace);
    prune_checkpoints(true);
    inform("wrote the {} to {} (peak memory {}{})", model_->lora ? "adapter" : "model",
           recipe_.output_dir, format_bytes(team_.most(peak_resident_memory())),
           team_.size() > 1 ? " on a rank" : "");
  }

  void publish(const std::string& trace) {
    folder_.publish([&](const fs::path& folder) {
      write_result(*model_, team_, folder);
      if (!team_.leads()) return;
      add_companions(folder);
      folder_.write_reports(folder, {fs::canonical(recipe_.output_dir).filename(),
                                     recipe_.continue_training ? job_.source.name : "",
                                     model_->lora.has_value(), to_yaml(recipe_)});
      if (!trace.empty()) write_file(folder / "trace.json", trace);
    });
    folder_.mark_finished();
  }

  void go_back_to_best(int64_t last_step) {
    const int64_t best = scoreboard_.best_step();
    team_.wait_for_all();
    if (best > 0 && best != last_step) {
      if (!fs::exists(path_of(best))) {
        return warn("{} had the best {} but is gone, so the result is that of the last step",
                    path_of(best).string(), recipe_.metric_for_best_model);
      }
      checkpoints_.restore(read_checkpoint(path_of(best)));
    }
    inform("the result is that of step {}, whose {} was {:.4f}", best,
           recipe_.metric_for_best_model, scoreboard_.best());
  }

  // What this rank made of the recipe, the files and the device that it sees.
  Identity findings(const std::vector<Checkpoint>& checkpoints) const {
    Identity found = folder_.identity();
    found["the evaluation data's checksum"] = fmt::format("{:016x}", eval_data_.checksum());
    found["the layout"] = describe_layout(recipe_);
    found["the number of steps"] = std::to_string(schedule_.steps());
    found["the precision"] = name_of(stores_narrow(options_) ? options_.precision : DType::f32);
    std::vector<int64_t> steps(checkpoints.size());
    std::ranges::transform(checkpoints, steps.begin(), &Checkpoint::step);
    found["the usable checkpoints"] = fmt::format("[{}]", fmt::join(steps, ", "));
    return found;
  }

  // Plans the run and loads its state. Returns the steps that are done already.
  int64_t prepare() {
    const std::vector<Checkpoint> checkpoints = folder_.resumable();
    if (team_.size() > 1) require_agreement(team_, findings(checkpoints));
    Workload workload = workload_of(schedule_);
    workload.add_evaluation(eval_data_);
    const Plan plan = make_plan(workload, checkpoints.empty() ? 0 : checkpoints[0].part_tokens);
    part_tokens_ = plan.strategy.part_tokens;
    const int64_t longest =
        std::max(workload.longest_eval_row, objective_->takes_pairs() ? workload.longest_row : 0);
    scorer_.emplace(model_->decoder, *objective_, std::nullopt, options_, part_tokens_,
                    AttentionPattern{0, longest}, team_);
    learner_.emplace(model_->decoder, *objective_, optimizer_, options_, plan.strategy,
                     workload.rows(), loss_weights(recipe_), team_);
    job_.chat_template();  // A fault in it should not wait for the first save.

    const Checkpoint* checkpoint = restore_newest(checkpoints);
    folder_.begin(checkpoint);
    if (checkpoint != nullptr) resumed_ = *checkpoint;
    for (const std::string& line : split_list(resumed_.metrics, '\n'))
      scoreboard_.add(Json::parse(line, nullptr, /*allow_exceptions=*/false));
    spare_bytes_ = options_.device->memory == nullptr ? plan.budget - plan.memory.total()
                                                      : available_memory() / ranks_on_host();
    options_.device->arena.reserve(plan.arena_bytes);  // Growing would fault it in again.
    if (needs_reference(recipe_)) take_reference(checkpoint);
    fill_working_copies(options_);
    int64_t trained = 0;
    for (const auto& [name, sum] : optimizer_.gradients()) trained += sum.type().elements();
    if (team_.size() > 1) inform("{} ranks: {}", team_.size(), describe_layout(recipe_));
    inform("training {} parameters for {} steps of {} rows on {}: {}, in about {}", trained,
           schedule_.steps(), schedule_.batch_size(), describe_placement(options_),
           to_string(plan.strategy), format_bytes(team_.most(plan.memory.total())));
    return resumed_.step;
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
                            keeps_cut ? earlier_cut : recipe_.micro_batch_tokens, team_);
    if (keeps_cut && team_.any(!plan.fits()))
      plan = choose_plan(recipe_, options_, *model_, optimizer_, workload, 0, team_);
    if (!plan.fits()) throw InputError("{}", explain_misfit(plan, recipe_, workload));
    return plan;
  }

  const Checkpoint* restore_newest(const std::vector<Checkpoint>& checkpoints) {
    model_->initialize(recipe_.seed);
    load_frozen_pieces(*model_);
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
    checkpoints_.restore(checkpoint);
    inform("resuming from {}", checkpoint.folder.string());
    if (checkpoint.total_steps != schedule_.steps()) {
      warn(
          "the run had {} steps and now has {}; the learning rate follows the new schedule from "
          "here",
          checkpoint.total_steps, schedule_.steps());
    }
  }

  void take_step(int64_t step, Progress& progress) {
    const auto start = Clock::now();
    team_.mesh.traffic.clear();
    const std::vector<Example> examples = schedule_.examples_of(step);
    const std::vector<const Example*> rows = pointers_to(examples);
    const double learning_rate = schedule_.learning_rate(step);
    const uint64_t noise_key = random_bits(named_key(recipe_.seed, "dropout"), step);
    if (couples_pairs(recipe_)) scorer_->run(rows, noise_key);
    const auto [score, gradient_norm] = learner_->step(rows, noise_key, step, learning_rate);
    require_finite("loss", score.loss, step);
    require_finite("gradient", gradient_norm, step);
    const double elapsed = seconds_since(start);

    const bool is_logged =
        step == schedule_.steps() || schedule_.is_due(Interval::steps, recipe_.logging_steps, step);
    progress.report(step, score.loss, score.tokens, elapsed, is_logged);
    if (!is_logged) return;
    Json line{{"step", step},
              {"loss", score.loss},
              {"grad_norm", gradient_norm},
              {"learning_rate", learning_rate},
              {"tokens", score.tokens},
              {"trained_tokens", score.trained_tokens},
              {"step_seconds",
               elapsed + (step <= reference_seconds_.size() ? reference_seconds_[step - 1] : 0)}};
    if (optimizer_.loss_scale()) line["loss_scale"] = optimizer_.loss_scale()->value();
    for (const auto& [name, value] : score.figures) line[std::string(name)] = value;
    for (const auto& [name, sent] : recipe_.profile ? team_.mesh.traffic : Traffic()) {
      line[fmt::format("calls/{}", name)] = sent.calls;
      line[fmt::format("bytes/{}", name)] = sent.bytes;
    }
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
    const bool stops = team_.any(hooks_.should_stop()) && !is_last;
    const bool is_best = recipe_.load_best_model_at_end && scoreboard_.best_step() == step;
    if (stops || is_best || schedule_.is_due(recipe_.save_strategy, recipe_.save_steps, step)) {
      prune_checkpoints(true);
      checkpoints_.save(step, part_tokens_, spare_bytes_,
                        [&](const fs::path& folder) { add_companions(folder); });
    }
    if (!stops) return;
    newest_checkpoint(true);
    team_.wait_for_all();
    throw Error("interrupted after step {}; saved {}, from which the same command resumes{}", step,
                path_of(step).string(), resume_caveat());
  }

  int64_t newest_checkpoint(bool waits) {
    return std::max(checkpoints_.saved_step(waits), resumed_.step);
  }

  fs::path path_of(int64_t step) const {
    return step == resumed_.step ? resumed_.folder : folder_.checkpoint_path(step);
  }

  // Weights can be finite and still give no finite loss, so older checkpoints stay until a step has
  // gone on from the newest. So does the best that has been saved.
  void prune_checkpoints(bool waits) {
    const int64_t newest = newest_checkpoint(waits);
    if (recipe_.load_best_model_at_end && scoreboard_.best_step() <= newest)
      best_checkpoint_ = scoreboard_.best_step();
    if (std::exchange(good_checkpoint_, newest) != newest)
      folder_.prune_checkpoints(newest, best_checkpoint_);
  }

  void require_finite(std::string_view what, double value, int64_t step) const {
    if (std::isfinite(value)) return;
    throw Error(
        "step {}: the {} is not finite ({}), so the run stops; {}. Try a lower learning_rate, and "
        "check the model's weights",
        step, what, value,
        good_checkpoint_ == 0 ? "no checkpoint has given a finite loss yet"
                              : path_of(good_checkpoint_).string() + " is kept");
  }

  void log(const Json& line) {
    folder_.log_metrics(line);
    scoreboard_.add(line);
    if (team_.leads()) hooks_.on_metrics(line);
  }

  void add_companions(const fs::path& folder) {
    save_companions(job_.source, job_.tokenizer_folder(), job_.chat_template(), folder);
  }

  const TrainingHooks& hooks_;
  Team& team_;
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
  Scoreboard scoreboard_{recipe_};
  Checkpoints checkpoints_{recipe_, *model_, optimizer_, folder_, team_};
  Checkpoint resumed_;
  int64_t spare_bytes_ = 0;  // For a snapshot.
  int64_t good_checkpoint_ = 0;
  int64_t best_checkpoint_ = 0;
};

}  // namespace

Recipe laid_out(const Recipe& recipe) {
  if (recipe.output_dir.empty())
    throw InputError("there is nowhere to write the run; set output_dir");
  check_layout(
      recipe.parallel_auto ? with_layout(recipe, Recipe()) : recipe,
      Job(recipe, recipe.lora_path.empty() ? ModelParts::config : ModelParts::all).source.spec());
  if (recipe.nproc > 1 && is_eager())
    throw InputError("PROA_EAGER works on one rank only; unset it, or set nproc=1");
  return recipe;
}

void train(const Recipe& given, const TrainingHooks& hooks, Group* world) {
  const Recipe recipe = with_chosen_layout(given, world);
  Team team(recipe, world != nullptr ? world->rank() : 0, world);
  // The first rank downloads and tokenizes, and the others find that in the caches.
  if (!team.leads()) team.wait_for_all();
  Trainer trainer(recipe, hooks, team);
  if (team.leads()) team.wait_for_all();
  trainer.run();
}

}  // namespace proa
