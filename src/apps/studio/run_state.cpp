#include "apps/studio/run_state.h"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <nlohmann/json.hpp>

#include "apps/auto/auto_folder.h"
#include "apps/auto/pace.h"
#include "apps/studio/workspace.h"
#include "core/confinement.h"
#include "models/families/registry.h"
#include "models/heads/head_config.h"
#include "recipe/settings.h"

namespace proa {
namespace {

// These bound a look through a workspace that is someone's home.
constexpr int64_t kDeepest = 3, kMostEntries = 2000, kMostFolders = 4000;

constexpr int64_t kTailBytes = 16 << 10;
constexpr size_t kMostPoints = 1000;

// A file's last whole lines, or nothing if it is not there.
std::string tail_of(const fs::path& path, int64_t bytes) {
  check_reading(path);
  std::ifstream file(path, std::ios::ate | std::ios::binary);
  const int64_t start = std::max<int64_t>(static_cast<int64_t>(file.tellg()) - bytes, 0);
  file.seekg(start);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  return start == 0 ? text : text.substr(text.find('\n') + 1);
}

// The error with which the run's latest command ended, if any.
std::string error_of(const fs::path& run) {
  return parse_messages(tail_of(run / kMessagesFile, kTailBytes)).error;
}

double last_change(const fs::path& run) {
  double latest = 0;
  for (const char* name :
       {"run.json", "metrics.jsonl", kAutoFile, kStudioFile, kLogFile, kMessagesFile}) {
    std::error_code absent;
    const auto time = std::chrono::file_clock::to_sys(fs::last_write_time(run / name, absent));
    if (!absent)
      latest = std::max(latest, std::chrono::duration<double>(time.time_since_epoch()).count());
  }
  return latest;
}

// What the run's model takes: "text", "image" or "prompt"; null until there is a model.
Json input_of(const fs::path& run) {
  if (fs::exists(run / "adapter_config.json")) {
    if (!fs::exists(run / "head_config.json")) return "prompt";
    return Config::read(run / "adapter_config.json").has("task_type") ? "text" : "image";
  }
  if (!fs::exists(run / "config.json")) return nullptr;
  const Config config = Config::read(run / "config.json");
  const auto head = find_family(config) != nullptr ? declared_head(config, run) : std::nullopt;
  if (!head || head->task == Task::text_generation) return "prompt";
  return medium_of(head->task) == Medium::text ? "text" : "image";
}

// The last lines of metrics.jsonl, without their samples. Those can make one line longer than
// `bytes`, and more is then read.
std::vector<Json> last_metrics(const fs::path& run, int64_t bytes) {
  constexpr size_t kFewestLines = 2;  // A step's, and its evaluation's.
  const fs::path file = run / "metrics.jsonl";
  std::vector<Json> lines = json_lines(tail_of(file, bytes));
  if (std::error_code absent;
      lines.size() < kFewestLines && bytes < static_cast<int64_t>(fs::file_size(file, absent)))
    return last_metrics(run, 4 * bytes);
  for (Json& line : lines) line.erase("completions");
  return lines;
}

// The latest value of each metric. A finished run's end at the step that its model is from.
Json latest_metrics(const fs::path& run, int64_t result_step, int64_t total_steps) {
  const bool is_earlier = 0 < result_step && result_step < total_steps;
  Json latest = Json::object();
  for (const Json& line : last_metrics(run, is_earlier ? INT32_MAX : kTailBytes)) {
    if (!is_earlier || line.value("step", Json()) <= result_step) latest.update(line);
  }
  return latest;
}

void add_progress(Json& summary, const fs::path& run, bool is_running) {
  const Config record = Config::read_if_present(run / "run.json");
  const std::vector<std::string> arguments = arguments_of(run);
  const bool is_search =
      fs::exists(run / kAutoFile) || (!arguments.empty() && arguments[0] == "auto");
  const Json search = fs::exists(run / kAutoFile) ? read_auto_record(run) : Json();
  const bool is_finished =
      is_search ? search.contains("request") : record.count("finished_steps", 0) > 0;
  const std::string error = error_of(run);
  const bool has_failed = !error.empty() && !error.starts_with("interrupted");

  const int64_t total_steps = record.count("total_steps", 0);
  const int64_t result_step = record.count("result_step", 0);
  summary.update({{"kind", is_search ? "auto" : "train"},
                  {"state", is_running    ? "running"
                            : is_finished ? "finished"
                            : has_failed  ? "failed"
                                          : "stopped"},
                  {"model", settings_of(run)["model_name_or_path"]},
                  {"total_steps", total_steps},
                  {"result_step", result_step},
                  {"latest", latest_metrics(run, result_step, total_steps)},
                  {"input", input_of(run)}});
  if (summary["state"] == "failed") summary["error"] = error;
  if (search.contains("test") && search["test"].is_object()) {
    summary["test"] = search["test"];
    for (const char* bulky : {"mistakes", "confusion_matrix", "replies"})
      summary["test"].erase(bulky);
  }
}

// The summary of a search's replies to its test rows, or of a finished run's to its evaluation
// rows.
Json replies_of(const fs::path& run) {
  Json record = Json::parse(
      tail_of(run / (fs::exists(run / kAutoFile) ? kAutoFile : "replies.json"), INT32_MAX), nullptr,
      /*allow_exceptions=*/false);
  if (record.contains("worst")) return record;
  return record.contains("test") && record["test"].contains("replies") ? record["test"]["replies"]
                                                                       : Json();
}

}  // namespace

bool is_run(const fs::path& folder) {
  const fs::path top = folder.empty() ? folder : *folder.begin();
  if (top == kUploadsFolder || top == kPreparedFolder || top == kExportsFolder) return false;
  std::error_code error;
  const auto has = [&](const char* name) { return fs::exists(folder / name, error); };
  return has(kStudioFile) || (has("run.json") && has("recipe.yaml")) ||
         (has(kAutoFile) && !has("suggested.yaml"));
}

std::vector<fs::path> find_runs() {
  std::vector<fs::path> runs, folders{"."};
  for (size_t next = 0; next < std::min<size_t>(folders.size(), kMostFolders); ++next) {
    std::error_code error, other;
    int64_t entries = 0;
    for (fs::directory_iterator at(folders[next], error);
         at != end(at) && ++entries <= kMostEntries; at.increment(error)) {
      if (at->is_symlink(other) || !at->is_directory(other) ||
          at->path().filename().native().starts_with('.'))
        continue;
      const fs::path path = at->path().lexically_normal();
      if (is_run(path)) {
        runs.push_back(path);
      } else if (std::distance(path.begin(), path.end()) < kDeepest && path != kUploadsFolder) {
        folders.push_back(path);
      }
    }
  }
  return runs;
}

std::map<std::string, std::string> settings_of(const fs::path& run) {
  std::map<std::string, std::string> settings;
  if (!fs::exists(run / "recipe.yaml")) return settings;
  for (const Setting& each : read_settings(CommandLine{run / "recipe.yaml"}))
    settings[each.key] = each.text;
  return settings;
}

std::vector<std::string> arguments_of(const fs::path& run) {
  const Config record = Config::read_if_present(run / kStudioFile);
  if (record.size("format_version", 1) > kStudioFormatVersion)
    record.reject("format_version", "a newer Proa wrote it; upgrade to open it");
  return record.texts("arguments");
}

Json summarize_run(const fs::path& run) {
  const bool is_running = occupant_of(run).has_value();  // First, as it may end meanwhile.
  Json summary{{"path", run}, {"updated", last_change(run)}};
  try {
    add_progress(summary, run, is_running);
  } catch (const InputError& damage) {
    summary.update({{"state", "failed"}, {"error", damage.what()}, {"latest", Json::object()}});
  }
  return summary;
}

Json details_of_run(const fs::path& run) {
  const std::vector<Json> lines = last_metrics(run, INT32_MAX);
  Json metrics = Json::array();
  for (size_t i = 0; i < lines.size(); ++i) {
    const bool is_kept = (lines.size() - 1 - i) % (lines.size() / kMostPoints + 1) == 0;
    if (is_kept || lines[i].contains("eval_loss")) metrics.push_back(lines[i]);
  }
  std::string log = tail_of(run / kLogFile, kTailBytes);
  if (const std::string error = error_of(run); !error.empty()) log += "error: " + error + "\n";
  return {{"metrics", metrics},
          {"recipe", settings_of(run)},
          {"log", log},
          {"replies", replies_of(run)},
          {"has_report", fs::exists(run / kReportFile)}};
}

}  // namespace proa
