#include "train/checkpoint/run_folder.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/log.h"
#include "core/quiet.h"
#include "core/random.h"
#include "core/strings.h"
#include "train/checkpoint/run_files.h"
#include "train/objective.h"
#include "train/precision.h"
#include "train/report/loss_plot.h"

namespace proa {
namespace {

// A checkpoint holds this much of the end of the metrics. With all of them, a run's checkpoints
// would grow with the square of its length.
constexpr size_t kLatestMetricsBytes = 16 << 10;

std::string_view latest_lines(std::string_view lines) {
  if (lines.size() <= kLatestMetricsBytes) return lines;
  return lines.substr(lines.find('\n', lines.size() - kLatestMetricsBytes) + 1);
}

// Adds the checksums of the folder's other files.
Checksums with_all_files(const fs::path& folder, Checksums checksums = {}) {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const std::string name = entry.path().lexically_relative(folder);
    if (entry.is_regular_file() && !checksums.contains(name))
      checksums[name] = checksum_of_file(entry);
  }
  return checksums;
}

// The first release recorded the precision only in the run's recipe, with float32 by default.
DType precision_of(const fs::path& checkpoint) {
  read_checkpoint(checkpoint);  // Checks the state's checksum.
  const Config state = Config::read(checkpoint / kStateFile);
  if (state.has("precision")) {
    std::map<std::string_view, DType> named;
    for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) named[name_of(dtype)] = dtype;
    return state.choice("precision", state.text("precision"), named);
  }
  const std::string file = checkpoint / ".." / kRecipeFile;
  if (!fs::exists(file)) return DType::f32;
  const Quiet quiet;
  return precision_in(parse_recipe({&file, 1})).value_or(DType::f32);
}

// A named checkpoint may be of a run with other settings. On other rows the steps count anew, so
// that none of those is skipped.
void fit_to_new_run(Checkpoint& checkpoint, const Identity& identity) {
  const auto [of_state, of_rows, of_update] = departure_of(checkpoint.identity, identity);
  if (!of_state.empty()) {
    throw InputError(
        "{} is from a different run: {}; to start from its weights alone, name it as "
        "model_name_or_path instead",
        checkpoint.folder.string(), of_state);
  }
  if (of_rows.empty() && of_update.empty()) return;
  inform("this is a new run, in which {}", of_rows.empty() ? of_update : of_rows);
  if (of_rows.empty()) return;
  checkpoint.earlier_steps += std::exchange(checkpoint.step, 0);
  checkpoint.micro_batch_tokens = 0;
}

}  // namespace

Recipe with_named_checkpoint(Recipe recipe) {
  const fs::path named = recipe.resume_from_checkpoint;
  std::error_code absent;
  if (named.empty() || fs::exists(named / kStateFile, absent)) return recipe;
  if (!fs::is_directory(named, absent))
    throw InputError(
        "resume_from_checkpoint: {} is no folder; without the key, a run resumes by itself",
        named.string());
  const std::vector<NamedCheckpoint> found = checkpoint_folders(named);
  if (fs::equivalent(named, recipe.output_dir, absent) && !found.empty()) {
    recipe.resume_from_checkpoint.clear();
    recipe.overwrite_output_dir = false;
    return recipe;
  }
  if (found.empty()) {
    throw InputError(
        "resume_from_checkpoint: {} is no checkpoint and holds none; to start from a model or an "
        "adapter, name it as model_name_or_path",
        named.string());
  }
  recipe.resume_from_checkpoint = found.back().folder;
  return recipe;
}

std::optional<DType> resumed_precision(const Recipe& recipe) {
  std::vector<NamedCheckpoint> candidates;
  std::error_code absent;
  if (!recipe.resume_from_checkpoint.empty()) {
    candidates.push_back({0, 1, recipe.resume_from_checkpoint});
  } else if (!recipe.overwrite_output_dir && fs::is_directory(recipe.output_dir, absent)) {
    candidates = checkpoint_folders(recipe.output_dir);
  }
  for (; !candidates.empty(); candidates.pop_back()) {
    try {
      return precision_of(candidates.back().folder);
    } catch (const InputError&) {
      continue;  // RunFolder says what is wrong with it.
    }
  }
  return std::nullopt;
}

std::optional<Identity> resumed_identity(const Recipe& recipe) {
  const fs::path record = fs::path(recipe.output_dir) / kRunFile;
  if (!recipe.resume_from_checkpoint.empty())
    return read_checkpoint(recipe.resume_from_checkpoint).identity;
  if (recipe.overwrite_output_dir || !fs::exists(record)) return std::nullopt;
  return identity_in(read_record(record, kRunFormatVersion));
}

bool is_run_output(const fs::path& model, const fs::path& output_dir) {
  std::error_code absent;
  return fs::equivalent(model, output_dir, absent) ||
         (fs::exists(model / kStateFile, absent) &&
          fs::equivalent(model / "..", output_dir, absent));
}

RunFolder::RunFolder(const Recipe& recipe, const ModelSource& source, Identity identity,
                     int64_t total_steps, const ProcessGroup& group)
    : recipe_(recipe),
      group_(group),
      folder_(recipe.output_dir),
      identity_(std::move(identity)),
      total_steps_(total_steps),
      starts_afresh_(recipe.overwrite_output_dir && recipe.resume_from_checkpoint.empty()) {
  if (group.leads()) {
    owned_.emplace(folder_, "output_dir");
    inspect(source);
  } else if (!fs::is_directory(folder_)) {
    throw InputError("output_dir: rank {} does not see {}; choose a folder that all hosts share",
                     group.mesh.rank, folder_.string());
  }
}

void RunFolder::inspect(const ModelSource& source) {
  const auto refuse = [&](const std::string& reason) {
    throw InputError(
        "output_dir: {} {}; choose another folder, or set overwrite_output_dir=true to start "
        "afresh{}",
        folder_.string(), reason,
        recipe_.resume_from_checkpoint.empty() ? "" : " without resume_from_checkpoint");
  };
  // A tokenizer in the folder itself is spared, but one in a checkpoint would be pruned.
  const fs::path tokenizer = recipe_.tokenizer_name_or_path;
  std::vector<fs::path> inputs = source.adapters();
  inputs.push_back(source.folder);
  if (fs::exists(tokenizer / kStateFile)) inputs.push_back(tokenizer);
  for (const fs::path& input : inputs) {
    if (!input.empty() && is_run_output(input, folder_)) {
      throw InputError(
          "output_dir: {} holds the model that the run starts from; choose another folder",
          folder_.string());
    }
  }
  if (!owned_->had_manifest()) claim_earlier_run(*owned_);
  if (!fs::exists(folder_ / kRunFile)) {
    for (const auto& [step, attempt, checkpoint] : checkpoint_folders(folder_)) {
      if (owned_->had_manifest() || fs::exists(checkpoint / kStateFile)) continue;
      throw InputError("output_dir: Proa did not write {}; move it or choose another folder",
                       checkpoint.string());
    }
    return;
  }
  const Config record = read_record(folder_ / kRunFile, kRunFormatVersion);
  owned_->require_free(kRunFile);
  for (const std::string& name : record.texts("files")) files_.insert(name);
  if (starts_afresh_) return;
  const std::string difference = describe_difference(identity_in(record), identity_);
  if (!difference.empty()) {
    const bool could_go_on = departure_of(identity_in(record), identity_).of_state.empty() &&
                             !checkpoint_folders(folder_).empty();
    refuse(fmt::format(
        "holds a different run: {}{}", difference,
        could_go_on ? " (a new output_dir can go on from it with resume_from_checkpoint)" : ""));
  }
  if (!recipe_.resume_from_checkpoint.empty()) return;
  finished_steps_ = static_cast<int64_t>(record.number("finished_steps"));
  if (finished_steps_ > total_steps_)
    refuse(fmt::format("holds a longer run, of {} steps", finished_steps_));
  is_finished_ = finished_steps_ == total_steps_ && has_whole_result(folder_);
}

// A model's file that this run does not write counts too: it would be loaded with the result.
void RunFolder::require_room(const Writer& add_companions) {
  if (!group_.leads()) return;
  remove_staging(folder_);
  const ScratchFolder scratch(folder_);
  add_companions(scratch.path());
  companions_ = with_all_files(scratch.path());
  std::set<std::string> names{kMetricsFile};
  for (const auto& [name, checksum] : companions_) names.insert(name);
  for (const fs::path& entry : fs::directory_iterator(folder_)) {
    if (is_model_file(entry.filename().native())) names.insert(entry.filename());
  }
  for (const std::string& name : names) {
    if (!companions_.contains(name) || !owned_->holds(name, companions_.at(name)))
      owned_->require_free(name);
  }
}

bool RunFolder::is_own_checkpoint(const fs::path& checkpoint) const {
  return !owned_->listed(checkpoint.filename()).empty();
}

std::vector<Checkpoint> RunFolder::resumable() const {
  const auto read_own = [&](const fs::path& folder) {
    Checkpoint checkpoint = read_checkpoint(folder);
    const std::string difference = describe_difference(checkpoint.identity, identity_);
    if (!recipe_.resume_from_checkpoint.empty()) {
      fit_to_new_run(checkpoint, identity_);
      if (!difference.empty() && checkpoint.step == total_steps_) {
        throw InputError(
            "{} leaves this run no step; raise max_steps or num_train_epochs, or name an earlier "
            "checkpoint",
            folder.string());
      }
    } else if (!difference.empty()) {
      throw InputError("{} is from a different run: {}", folder.string(), difference);
    }
    if (checkpoint.step > total_steps_) {
      throw InputError("{} is past the end of this run, which has {} steps", folder.string(),
                       total_steps_);
    }
    if (!checkpoint.has_optimizer)
      throw InputError("{} has no optimizer, because of save_only_model", folder.string());
    return checkpoint;
  };
  if (!recipe_.resume_from_checkpoint.empty()) return {read_own(recipe_.resume_from_checkpoint)};
  std::vector<Checkpoint> found;
  if (starts_afresh_) return found;
  std::string own_fault;
  for (const auto& [step, attempt, folder] : checkpoint_folders(folder_)) {
    try {
      found.push_back(read_own(folder));
      if (found.back().step == step) continue;
      found.pop_back();
      throw InputError("{} holds the state of another step", folder.string());
    } catch (const InputError& error) {
      if (!group_.leads()) continue;
      const bool is_own =
          is_own_checkpoint(folder) || (!owned_->had_manifest() && fs::exists(folder / kStateFile));
      if (is_own) own_fault = error.what();
      if (is_own || fs::exists(folder / kStateFile))
        warn("skipping an unusable checkpoint: {}", error.what());
    }
  }
  if (found.empty() && !own_fault.empty()) {
    throw InputError(
        "output_dir: the run cannot go on from any of its checkpoints: {}; choose another folder, "
        "or set overwrite_output_dir=true to start afresh",
        own_fault);
  }
  std::ranges::reverse(found);
  return found;
}

void RunFolder::remove_checkpoint(const std::string& name) {
  if (!owned_->remove_folder(name))
    inform("{} has changed since it was saved, so it stays", (folder_ / name).string());
}

// A companion that would be written again as it is stays, because the run may be reading it.
void RunFolder::clear() {
  for (const NamedCheckpoint& each : checkpoint_folders(folder_))
    remove_checkpoint(each.folder.filename());
  // An evaluation wrote these, of the model that is now replaced.
  for (const char* name : {"generated_predictions.jsonl", "predict_results.json"})
    owned_->remove(name);
  for (const std::string& name : files_) {
    if (is_config_file(name) || !companions_.contains(name) ||
        !owned_->holds(name, companions_.at(name)))
      owned_->remove(name);
  }
}

bool RunFolder::has_room_for_report(const std::string& name) const {
  if (owned_->is_free(name)) return true;
  warn_of_kept_report(folder_ / name);
  return false;
}

void RunFolder::begin(std::string_view metrics, int64_t earlier_steps) {
  earlier_steps_ = earlier_steps;
  group_.wait_for_all();
  if (!group_.leads()) return;
  if (starts_afresh_) clear();
  finished_steps_ = 0;
  std::erase_if(files_, [&](const std::string& name) { return !fs::exists(folder_ / name); });
  files_.insert({kMetricsFile, kRecipeFile});
  write_record();
  if (has_room_for_report(kRecipeFile)) owned_->write(kRecipeFile, to_yaml(recipe_));
  metrics_ = metrics;
  owned_->begin_log(kMetricsFile, metrics_);
  begin_events();
}

std::vector<Json> RunFolder::metrics() const {
  std::vector<Json> lines;
  for (const std::string& text : split_list(metrics_, '\n')) {
    Json line = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (line.is_object()) lines.push_back(std::move(line));
  }
  return lines;
}

// The file is written anew from the metrics, so that no step appears twice after a resume.
void RunFolder::begin_events() {
  bool is_wanted = false;
  for (const std::string& tracker : recipe_.report_to) {
    const bool is_ours = lower_case(tracker) == "tensorboard" || lower_case(tracker) == "all";
    if (!is_ours)
      inform("report_to: {} is not available; see {}, or name tensorboard", tracker, kMetricsFile);
    is_wanted |= is_ours;
  }
  if (!is_wanted) return;
  const bool is_shared = !recipe_.logging_dir.empty();
  const uint64_t run = is_shared ? named_key(0, fs::canonical(folder_).string()) : 0;
  events_.emplace((is_shared ? fs::path(recipe_.logging_dir) : folder_ / "runs") /
                  fmt::format("events.out.tfevents.{}.proa", run));
  for (const Json& line : metrics()) events_->add(line);
}

void RunFolder::write_reports(const fs::path& folder, const CardFacts& facts) const {
  const std::vector<Json> lines = metrics();
  write_file(folder / kPlotFile, loss_plot(lines));
  write_file(folder / kCardFile, model_card(facts, lines));
}

void RunFolder::log_metrics(const Json& line) {
  if (!group_.leads()) return;
  const std::string text = to_json_line(line) + "\n";
  owned_->append_to_log(text);
  metrics_ += text;
  if (events_) events_->add(line);
}

fs::path RunFolder::checkpoint_path(int64_t step) const {
  return saved_.at(step);
}

std::shared_ptr<StagedCheckpoint> RunFolder::stage_checkpoint(int64_t step) {
  auto staged = std::make_shared<StagedCheckpoint>();
  Checkpoint& state = staged->state;
  state = {.step = step,
           .total_steps = total_steps_,
           .earlier_steps = earlier_steps_,
           .identity = identity_};
  std::string name;
  if (group_.leads()) {
    // An attempt that this one replaces may have left a checkpoint here, and so may anyone else.
    for (int attempt = 1; name.empty() || is_taken(folder_ / name); ++attempt)
      remove_checkpoint(name = checkpoint_name(step, attempt));
    state.folder = staged->scratch.emplace(folder_).path();
    write_file(state.folder / kMetricsFile, latest_lines(metrics_));
    state.metrics_bytes = std::ssize(metrics_);
    state.metrics_checksum = owned_->sync_log();
  }
  const fs::path names = group_.share((state.folder.filename() / name).native())[0];
  state.folder = folder_ / names.parent_path();
  saved_[step] = folder_ / names.filename();
  return staged;
}

void RunFolder::commit_checkpoint(StagedCheckpoint& staged, Checksums checksums) {
  Checkpoint& state = staged.state;
  checksums = with_all_files(state.folder, std::move(checksums));
  // Resuming reads none of the others.
  std::ranges::copy_if(checksums, std::inserter(state.checksums, state.checksums.end()),
                       [](const auto& file) {
                         return is_tensor_file(file.first) || file.first == kMetricsFile ||
                                file.first == kObjectiveFile || is_config_file(file.first);
                       });
  checksums[kStateFile] = write_state(state, precision_in(recipe_).value_or(DType::f32));
  owned_->move_in_folder(state.folder, checkpoint_path(state.step).filename(), checksums);
}

void RunFolder::prune_checkpoints(int64_t step, int64_t best_step) {
  if (!group_.leads() || recipe_.save_total_limit == 0) return;
  std::vector<NamedCheckpoint> earlier = checkpoint_folders(folder_);
  std::erase_if(earlier, [&](const NamedCheckpoint& each) {
    return each.step > step || !is_own_checkpoint(each.folder);
  });
  for (int64_t i = 0; i + recipe_.save_total_limit < std::ssize(earlier); ++i) {
    if (earlier[i].step != best_step && earlier[i].step != step)
      remove_checkpoint(earlier[i].folder.filename());
  }
}

void RunFolder::publish(const Writer& write, int64_t result_step, bool is_stopped) {
  std::optional<ScratchFolder> staged;
  if (group_.leads()) staged.emplace(folder_);
  write(folder_ / group_.share(staged ? staged->path().filename().native() : "")[0]);
  group_.wait_for_all();
  if (!staged) return;
  place_result(staged->path());
  result_step_ = result_step;
  finished_steps_ = is_stopped ? 0 : total_steps_;
  write_record();
}

void RunFolder::place_result(const fs::path& staged) {
  Checksums files = with_all_files(staged);
  // An earlier result may have had other files, such as the shards of another layout.
  std::vector<std::string> outdated;
  for (const fs::path& entry : fs::directory_iterator(folder_)) {
    const std::string name = entry.filename();
    if (is_model_file(name) && !files.contains(name)) outdated.push_back(name);
  }
  try {
    for (const std::string& name : outdated) owned_->require_free(name);
    for (const auto& [name, checksum] : files) {
      if (!is_report(name) && !owned_->is_free(name) && !owned_->holds(name, checksum))
        owned_->require_free(name);
    }
  } catch (const InputError& error) {
    // Someone has written here during the run, whose work should not be lost either.
    fs::path aside = folder_ / "result";
    for (int number = 2; is_taken(aside); ++number)
      aside = folder_ / fmt::format("result.{}", number);
    rename_to_new(staged, aside);
    throw Error("{}. This run's result is in {}", error.what(), aside.string());
  }
  std::erase_if(files, [&](const auto& file) {
    return is_report(file.first) && !has_room_for_report(file.first);
  });
  for (const auto& [name, checksum] : files) files_.insert(name);
  write_record();
  for (const std::string& name : outdated) {
    owned_->remove(name);
    files_.erase(name);
  }
  for (const auto& [name, checksum] : files) {
    owned_->move_in(staged / name, name, checksum);
    if (!is_report(name)) result_[name] = checksum;
  }
}

void RunFolder::write_record() {
  const Json record{{"format_version", kRunFormatVersion},
                    {"started_in", fs::proximate(fs::current_path(), folder_).string()},
                    {"total_steps", total_steps_},
                    {"finished_steps", finished_steps_},
                    {"result_step", result_step_},
                    {"files", files_},
                    {"checksums", result_},
                    {"identity", identity_}};
  owned_->write(kRunFile, record.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace proa
