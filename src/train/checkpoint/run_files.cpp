#include "train/checkpoint/run_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "core/log.h"
#include "io/weights/safetensors.h"
#include "train/checkpoint/checkpoint_state.h"
#include "train/report/model_card.h"

namespace proa {
namespace {

fs::file_time_type time_of(const fs::path& file) {
  std::error_code absent;
  return fs::last_write_time(file, absent);
}

// A file that was moved here from elsewhere keeps its older time.
bool was_written_after(const fs::path& file, const fs::path& earlier) {
  return time_of(file) + std::chrono::minutes(1) >= time_of(earlier);
}

void claim_as_it_is(OwnedFolder& folder, const std::string& name) {
  if (fs::is_regular_file(folder.path() / name))
    folder.claim(name, checksum_of_file(folder.path() / name));
}

void claim_metrics(OwnedFolder& folder, const std::string& name) {
  const fs::path file = folder.path() / name;
  if (fs::is_regular_file(file) && are_log_lines(read_file(file))) claim_as_it_is(folder, name);
}

void claim_checkpoint(OwnedFolder& folder, const Checkpoint& checkpoint) {
  const fs::path name = checkpoint.folder.filename();
  for (const fs::path& file : fs::directory_iterator(checkpoint.folder)) {
    const std::string own = file.filename();
    if (!checkpoint.checksums.contains(own) &&
        (is_model_file(own) || own.starts_with("optimizer")) &&
        was_written_after(file, checkpoint.folder / kMetricsFile))
      claim_if_older(folder, name / own, checkpoint.folder / kStateFile);
  }
  claim_metrics(folder, name / kMetricsFile);
  claim_record(folder, name / kStateFile);
  for (const auto& [file, checksum] : checkpoint.checksums) folder.claim(name / file, checksum);
}

std::vector<Checkpoint> checkpoints_of(const fs::path& run, const Identity& identity) {
  std::vector<Checkpoint> found;
  for (const auto& [step, attempt, path] : checkpoint_folders(run)) {
    try {
      Checkpoint checkpoint = read_checkpoint(path);
      if (checkpoint.step == step && checkpoint.identity == identity)
        found.push_back(std::move(checkpoint));
    } catch (const InputError&) {
      continue;  // Nothing shows that it is Proa's.
    }
  }
  return found;
}

// A copied folder has other times, but its weights are often those of a checkpoint.
void claim_if_in_checkpoint(OwnedFolder& folder, const std::string& name,
                            const std::vector<Checkpoint>& checkpoints) {
  if (!is_tensor_file(name)) return;
  const std::string checksum = checksum_of_file(folder.path() / name);
  for (const Checkpoint& each : checkpoints) {
    if (each.checksums.contains(name) && each.checksums.at(name) == checksum)
      folder.claim(name, checksum);
  }
}

// A tool may have put it on one line, which adds nothing that could be lost.
bool is_reformatted_record(const fs::path& file, Json record) {
  for (const char* key :
       {"format_version", "total_steps", "finished_steps", "result_step", "files", "identity"})
    record.erase(key);
  return record.empty() && read_file(file).find('\n') == std::string::npos;
}

// Checks a file of a result that has no checksums, as the first release wrote them.
bool is_readable(const fs::path& file) {
  try {
    if (file.extension() == ".safetensors") read_safetensors(file);
    if (file.extension() == ".json") read_json_object(file);
    return fs::exists(file);
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

bool is_tensor_file(std::string_view name) {
  return name.ends_with(".safetensors") || name.ends_with(".safetensors.index.json");
}

bool is_config_file(std::string_view name) {
  return name == "config.json" || name == "adapter_config.json";
}

bool is_model_file(std::string_view name) {
  static const std::set<std::string_view> kNames{"adapter_config.json",
                                                 "adapter_model.safetensors",
                                                 "added_tokens.json",
                                                 "base_fingerprint.json",
                                                 "chat_template.jinja",
                                                 "chat_template.json",
                                                 "columns.json",
                                                 "config.json",
                                                 "generation_config.json",
                                                 "merges.txt",
                                                 "model.safetensors",
                                                 "model.safetensors.index.json",
                                                 "preprocessor_config.json",
                                                 "processor_config.json",
                                                 "special_tokens_map.json",
                                                 "tokenizer.json",
                                                 "tokenizer.model",
                                                 "tokenizer_config.json",
                                                 "vocab.json",
                                                 "vocab.txt"};
  return kNames.contains(name) || (name.starts_with("model-0") && name.ends_with(".safetensors"));
}

bool is_report(std::string_view name) {
  return name == kRecipeFile || name == kCardFile || name == kPlotFile || name == "trace.json" ||
         name == "confusion_matrix.json" || name == "replies.json";
}

void warn_of_kept_report(const fs::path& file) {
  warn("{} is not as Proa wrote it, so it stays, and may not describe this run", file.string());
}

bool has_whole_result(const fs::path& run) {
  if (!fs::exists(run / kRunFile)) return false;
  const Config record = read_record(run / kRunFile, kRunFormatVersion);
  const Checksums checksums = checksums_in(record);
  return std::ranges::all_of(record.texts("files"), [&](const std::string& name) {
    if (!checksums.contains(name)) return !is_model_file(name) || is_readable(run / name);
    return fs::is_regular_file(run / name) && checksum_of_file(run / name) == checksums.at(name);
  });
}

void claim_if_older(OwnedFolder& folder, const std::string& name, const fs::path& later) {
  if (time_of(folder.path() / name) <= time_of(later)) claim_as_it_is(folder, name);
}

void claim_record(OwnedFolder& folder, const std::string& name) {
  if (!fs::is_regular_file(folder.path() / name)) return;
  const std::string text = read_file(folder.path() / name);
  const Json record = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (record.is_object() && record.dump(2) + "\n" == text) claim_as_it_is(folder, name);
}

void claim_earlier_run(OwnedFolder& folder) {
  const fs::path& run = folder.path();
  if (!fs::exists(run / kRunFile)) return;
  const Config record = read_record(run / kRunFile, kRunFormatVersion);
  const std::vector<Checkpoint> checkpoints = checkpoints_of(run, identity_in(record));
  for (const Checkpoint& checkpoint : checkpoints) claim_checkpoint(folder, checkpoint);
  claim_record(folder, kRunFile);
  if (is_reformatted_record(run / kRunFile, record.json())) claim_as_it_is(folder, kRunFile);

  const bool is_finished = record.number("finished_steps") > 0;
  const Checksums checksums = checksums_in(record);
  for (const std::string& listed : record.texts("files")) {
    const std::string name = fs::path(listed).filename();
    if (!fs::is_regular_file(run / name)) continue;
    if (checksums.contains(name)) {
      folder.claim(name, checksums.at(name));
    } else if (name == kMetricsFile) {
      claim_metrics(folder, name);
    } else if (record.has("checksums")) {
      continue;  // The manifest was removed. A run with one may have gone on around an edited file.
    } else if (name == kRecipeFile) {
      claim_if_older(folder, name, run / (is_finished ? kRunFile : kMetricsFile));
    } else if (name != kCardFile || read_file(run / name).ends_with("\n````\n")) {
      if (!is_finished || was_written_after(run / name, run / kMetricsFile) ||
          was_written_after(run / name, run / kRunFile))
        claim_if_older(folder, name, run / kRunFile);
      claim_if_in_checkpoint(folder, name, checkpoints);
    }
  }
}

}  // namespace proa
