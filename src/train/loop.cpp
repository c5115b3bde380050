#include "train/loop.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/clock.h"
#include "core/host.h"
#include "core/log.h"
#include "core/strings.h"
#include "engine/compiler/profile.h"
#include "train/checkpoint/checkpoints.h"
#include "train/early_stopping.h"
#include "train/report/progress.h"

namespace proa {
namespace {

class Loop {
 public:
  Loop(Trainer& trainer, const TrainingHooks& hooks) : trainer_(trainer), hooks_(hooks) {}

  void run() {
    if (group_.any(folder_.is_finished())) {
      inform("the run in {} is finished; set overwrite_output_dir=true to do it again",
             recipe_.output_dir);
      return;
    }
    try {
      train();
    } catch (const DeviceError& error) {
      const int64_t saved = newest_checkpoint(true);
      throw DeviceError("{}: {}; {}", trainer_.device().name, error.what(),
                        saved == 0 ? "no checkpoint was saved yet" : how_to_resume(saved));
    } catch (const StepError& error) {
      if (steps_done_ > newest_checkpoint(true))
        checkpoints_.save(steps_done_, early_stopping_.state());
      const int64_t saved = newest_checkpoint(true);
      group_.wait_for_all();
      std::throw_with_nested(Error("{}; {}", error.what(),
                                   saved == 0 ? "no step was taken yet" : how_to_resume(saved)));
    }
  }

 private:
  std::string how_to_resume(int64_t step) const {
    if (recipe_.save_only_model)
      return fmt::format("{} has the weights, but save_only_model rules out resuming",
                         path_of(step).string());
    std::string to_drop = recipe_.overwrite_output_dir ? "overwrite_output_dir" : "";
    if (!recipe_.resume_from_checkpoint.empty() && step > resumed_.step)
      to_drop += to_drop.empty() ? "resume_from_checkpoint" : " and resume_from_checkpoint";
    return fmt::format("the same command resumes from {}{}", path_of(step).string(),
                       to_drop.empty() ? "" : " without " + to_drop);
  }

  void train() {
    int64_t step = start();
    std::optional<Profile> profile;
    if (recipe_.profile) profile.emplace();
    Progress progress(schedule_.steps(), schedule_.steps_per_epoch(), recipe_.disable_tqdm,
                      trainer_.unit());
    hooks_.on_first_step();
    finish_evaluation(step, std::exchange(history_, {}).lines);
    while (step < schedule_.steps() && !early_stopping_.has_lost_patience()) {
      if (schedule_.is_due(recipe_.save_strategy, recipe_.save_steps, ++step))
        checkpoints_.expect_save();
      take_step(step, progress);
      steps_done_ = step;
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
    if (recipe_.load_best_model_at_end) step = go_back_to_best(step);
    publish(trace, step, score_of_result(step), false);
    prune_checkpoints(true);
    inform("wrote the {} to {} (peak memory {}{})",
           trainer_.card().is_adapter ? "adapter" : "model", recipe_.output_dir,
           format_bytes(group_.max(peak_resident_memory())), group_.size() > 1 ? " on a rank" : "");
  }

  // The evaluation of the result, if the objective has reports for the output folder.
  Score score_of_result(int64_t step) {
    const bool has_reports = trainer_.objective_kind().has_row_reports || !recipe_.metrics.empty();
    if (!recipe_.do_eval || !has_reports) return {};
    if (last_evaluation_.first == step) return last_evaluation_.second;
    trainer_.refresh_weights();
    return *trainer_.evaluate({});
  }

  void publish(const std::string& trace, int64_t step, const Score& score, bool is_stopped) {
    if (!score.table.empty()) inform("{}", score.table);
    const auto write = [&](const fs::path& folder) {
      write_result(saved_.model.files(false), group_, folder);
      if (!group_.leads()) return;
      saved_.add_companions(folder);
      if (score.reports) {
        for (const auto& [name, report] : score.reports->items())
          write_file(folder / (name + ".json"), to_json_line(report) + "\n");
      }
      CardFacts facts = trainer_.card();
      facts.name = fs::canonical(recipe_.output_dir).filename();
      facts.recipe = to_yaml(recipe_);
      folder_.write_reports(folder, facts);
      if (!trace.empty()) write_file(folder / "trace.json", trace);
    };
    folder_.publish(write, step, is_stopped);
  }

  // Loads the best checkpoint's weights, and returns their step.
  int64_t go_back_to_best(int64_t last_step) {
    const int64_t best = early_stopping_.best_step();
    group_.wait_for_all();
    if (best > 0 && best != last_step) {
      steps_done_ = 0;  // The weights are no longer the last step's, and must not be saved as such.
      const Checkpoint checkpoint = read_checkpoint(path_of(best));
      checkpoints_.verify(checkpoint);
      checkpoints_.restore(checkpoint);
    }
    inform("the result is that of step {}, whose {} was {:.4f}", best,
           recipe_.metric_for_best_model, early_stopping_.best());
    return best > 0 ? best : last_step;
  }

  // Plans and initializes the run, and restores its newest usable checkpoint, if any. Returns the
  // steps that are done.
  int64_t start() {
    const std::vector<Checkpoint> checkpoints = folder_.resumable();
    trainer_.prepare(checkpoints);
    folder_.require_room([this, files = saved_.model.files(false)](const fs::path& folder) {
      files.write_config(folder);
      saved_.add_companions(folder);
    });
    const Checkpoint* checkpoint = restore_newest(checkpoints);
    if (checkpoint != nullptr) resumed_ = *checkpoint;
    folder_.begin(history_.lines, resumed_.earlier_steps);
    trainer_.begin(checkpoint);
    return resumed_.step;
  }

  const Checkpoint* restore_newest(const std::vector<Checkpoint>& checkpoints) {
    for (const Checkpoint& checkpoint : checkpoints) {
      try {
        restore_from(checkpoint);
        return &checkpoint;
      } catch (const InputError& error) {
        if (&checkpoint == &checkpoints.back()) throw;
        warn("skipping an unusable checkpoint: {}", error.what());
      }
    }
    return nullptr;
  }

  void restore_from(const Checkpoint& checkpoint) {
    checkpoints_.verify(checkpoint);
    if (checkpoint.step == 0) {
      checkpoints_.restore(checkpoint);
      return inform("starting from the weights and optimizer state of {}",
                    checkpoint.folder.string());
    }
    history_ = history_of(checkpoint);
    early_stopping_.restore(checkpoint, history_);
    const int64_t best = early_stopping_.best_step();
    if (recipe_.load_best_model_at_end && best > 0 && best != checkpoint.step)
      earlier_best_ = find_best(checkpoint);
    checkpoints_.restore(checkpoint);
    inform("resuming from {}", checkpoint.folder.string());
    if (!history_.is_whole)
      warn("the run's metrics.jsonl is not beside it, so this one starts with its latest lines");
    if (checkpoint.total_steps != schedule_.steps()) {
      warn(
          "the run had {} steps and now has {}; the learning rate follows the new schedule from "
          "here",
          checkpoint.total_steps, schedule_.steps());
    }
  }

  // Finds the best checkpoint so far. It may become the result, so a run resumes only if it is
  // intact.
  fs::path find_best(const Checkpoint& resumed) const {
    std::string fault = "it is gone";
    for (const fs::path& run :
         {fs::path(recipe_.output_dir), fs::canonical(resumed.folder).parent_path()}) {
      for (const auto& [step, attempt, folder] : checkpoint_folders(run)) {
        if (step != early_stopping_.best_step()) continue;
        try {
          const Checkpoint best = read_checkpoint(folder);
          if (best.step != step ||
              (!describe_difference(best.identity, folder_.identity()).empty() &&
               !describe_difference(best.identity, resumed.identity).empty()))
            continue;
          checkpoints_.verify(best);
          return folder;
        } catch (const InputError& error) {
          fault = error.what();
        }
      }
    }
    throw InputError(
        "{} needs the checkpoint of step {}, which had the best {}, but {}; put it back, or set "
        "load_best_model_at_end=false",
        resumed.folder.string(), early_stopping_.best_step(), recipe_.metric_for_best_model, fault);
  }

  void take_step(int64_t step, Progress& progress) {
    const Stopwatch watch;
    group_.mesh.traffic.clear();
    const double learning_rate = schedule_.learning_rate(step);
    const auto [score, gradient_norm, earlier_seconds] = trainer_.take_step(step, learning_rate);
    require_finite("loss", score.loss, step);
    require_finite("gradient", gradient_norm, step);
    const double elapsed = watch.seconds();

    const bool is_logged = step == schedule_.steps() || (step == 1 && recipe_.logging_first_step) ||
                           schedule_.is_due(Interval::steps, recipe_.logging_steps, step);
    if (!hooks_.on_progress) {
      progress.report(step, score.loss, score.tokens, elapsed, is_logged);
    } else if (group_.leads()) {
      hooks_.on_progress(step, schedule_.steps(), score.loss);
    }
    if (!is_logged) return;
    if (!score.table.empty()) inform("{}", score.table);
    Json line{{"step", step},
              {"loss", score.loss},
              {"grad_norm", gradient_norm},
              {"learning_rate", learning_rate},
              {"tokens", score.tokens},
              {"trained_tokens", score.trained_tokens},
              {"step_seconds", elapsed + earlier_seconds}};
    if (optimizer_.loss_scale()) line["loss_scale"] = optimizer_.loss_scale()->value();
    for (const auto& [name, value] : score.metrics) line[name] = value;
    if (score.samples) line["completions"] = *score.samples;
    for (const auto& [name, sent] : recipe_.profile ? group_.mesh.traffic : Traffic()) {
      line[fmt::format("calls/{}", name)] = sent.calls;
      line[fmt::format("bytes/{}", name)] = sent.bytes;
    }
    log(line);
  }

  bool evaluates_after(int64_t step) const {
    const double period = recipe_.eval_steps > 0 ? recipe_.eval_steps : recipe_.logging_steps;
    return recipe_.do_eval && (step == schedule_.steps() ||
                               schedule_.is_due(recipe_.evaluation_strategy, period, step));
  }

  // Evaluates and logs. Returns false if it was interrupted.
  bool evaluate(int64_t step) {
    const std::optional<Score> score = trainer_.evaluate(hooks_.should_stop);
    if (!score) return false;
    require_finite("evaluation loss", score->loss, step);
    last_evaluation_ = {step, *score};
    Json line{{"step", step}, {"eval_loss", score->loss}};
    std::string shown;
    for (const auto& [name, value] : score->metrics) {
      line[fmt::format("eval_{}", name)] = value;
      if (name == "accuracy" || name == "f1" || name == "spearman" || name == "reward" ||
          std::ranges::count(recipe_.metrics, name) > 0)
        shown += fmt::format("  {} {:.4f}", name, value);
    }
    inform("step {}/{}  eval loss {:.4f}{}", step, schedule_.steps(), score->loss, shown);
    log(line);
    return true;
  }

  // A stop may have cut short the evaluation of a checkpoint, which could have been the best.
  void finish_evaluation(int64_t step, std::string_view metrics) {
    const std::string_view last = metrics.substr(metrics.rfind('\n', metrics.size() - 2) + 1);
    const Json line = Json::parse(last, nullptr, /*allow_exceptions=*/false);
    const bool is_done = line.contains("eval_loss") && line.value("step", int64_t{0}) == step;
    if (step == 0 || !evaluates_after(step) || group_.any(is_done) || evaluate(step)) return;
    throw RunStopped("interrupted after step {}; {}", step, how_to_resume(step));
  }

  void after_step(int64_t step) {
    const bool is_last = step == schedule_.steps();
    const bool is_cut_short = evaluates_after(step) && !evaluate(step);
    const bool can_finish = is_last && !(is_cut_short && recipe_.load_best_model_at_end);
    if (is_cut_short && can_finish)
      warn("the last evaluation was interrupted, so it is not logged");
    const bool stops = group_.any(hooks_.should_stop()) && !can_finish;
    const bool is_best = recipe_.load_best_model_at_end && early_stopping_.best_step() == step;
    if (stops || is_best || schedule_.is_due(recipe_.save_strategy, recipe_.save_steps, step)) {
      prune_checkpoints(true);
      checkpoints_.save(step, early_stopping_.state());
    }
    if (!stops) return;
    newest_checkpoint(true);
    group_.wait_for_all();
    if (hooks_.publishes_on_stop) {
      const bool has_best = recipe_.load_best_model_at_end && early_stopping_.best_step() > 0;
      publish("", has_best ? go_back_to_best(step) : step, {}, true);
      group_.wait_for_all();
    }
    throw RunStopped("interrupted after step {}; {}", step, how_to_resume(step));
  }

  int64_t newest_checkpoint(bool waits) {
    return std::max(checkpoints_.saved_step(waits), resumed_.step);
  }

  fs::path path_of(int64_t step) const {
    if (step > resumed_.step) return folder_.checkpoint_path(step);
    return step == resumed_.step ? resumed_.folder : earlier_best_;
  }

  // Weights can be finite and still give no finite loss, so older checkpoints stay until a step
  // from the newest has succeeded. The best checkpoint stays too.
  void prune_checkpoints(bool waits) {
    const int64_t newest = newest_checkpoint(waits);
    if (recipe_.load_best_model_at_end && early_stopping_.best_step() <= newest)
      best_checkpoint_ = early_stopping_.best_step();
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
    early_stopping_.add(line);
    if (group_.leads()) hooks_.on_metrics(line);
  }

  Trainer& trainer_;
  const TrainingHooks& hooks_;
  const Recipe& recipe_ = trainer_.recipe();
  ProcessGroup& group_ = trainer_.group();
  const Schedule& schedule_ = trainer_.schedule();
  const Optimizer& optimizer_ = trainer_.optimizer();
  const SavedParts& saved_ = trainer_.saved_parts();
  RunFolder& folder_ = trainer_.folder();
  EarlyStopping early_stopping_{recipe_, trainer_.eval_checksum()};
  Checkpoints checkpoints_{recipe_, saved_, optimizer_, folder_, group_};
  std::pair<int64_t, Score> last_evaluation_{-1, {}};  // With its step.
  Checkpoint resumed_;
  History history_;
  fs::path earlier_best_;   // Where the best step before the resumed one is saved.
  int64_t steps_done_ = 0;  // By this process, counted from the run's start.
  int64_t good_checkpoint_ = 0;
  int64_t best_checkpoint_ = 0;
};

}  // namespace

void run_to_end(Trainer& trainer, const TrainingHooks& hooks) {
  Loop(trainer, hooks).run();
}

}  // namespace proa
