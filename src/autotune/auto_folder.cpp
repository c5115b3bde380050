#include "autotune/auto_folder.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "models/config.h"

namespace proa {
namespace {

// Logs, notes and hidden files can be in nobody's way.
bool is_harmless(const fs::path& entry) {
  const std::string name = entry.filename();
  return name.starts_with('.') || name.starts_with("studio.") || name.ends_with(".log");
}

}  // namespace

Json read_auto_record(const fs::path& folder) {
  const Config record = Config::read(folder / kAutoFile);
  if (record.size("format_version") > kAutoFormatVersion)
    record.reject("format_version", "a newer Proa wrote it; upgrade to open it");
  return record.json();
}

AutoFolder::AutoFolder(const fs::path& folder) : folder_(folder), lock_(folder, "--output") {
  if (fs::exists(folder_ / kAutoFile)) {
    read_auto_record(folder_);
    for (const std::string& name : Config::read(folder_ / kAutoFile).texts("files"))
      files_.insert(fs::path(name).filename());
    return;
  }
  for (const fs::path& entry : fs::directory_iterator(folder_)) {
    if (!is_harmless(entry))
      throw InputError(
          "--output: {} holds {}, which proa auto did not write; choose a new or empty folder",
          folder_.string(), entry.filename().string());
  }
}

Json AutoFolder::earlier() const {
  const Json record = fs::exists(folder_ / kAutoFile) ? read_auto_record(folder_) : Json();
  return record.contains("request") ? record : Json();
}

void AutoFolder::begin() {
  for (const std::string& name : std::exchange(files_, {})) fs::remove(folder_ / name);
  fs::remove_all(trials());
  write_record(Json::object());
}

// The names are recorded before the files arrive, so a kill leaves nothing unaccounted for.
void AutoFolder::adopt(const fs::path& trial) {
  std::vector<std::string> names = Config::read(trial / "run.json").texts("files");
  names.emplace_back("run.json");
  files_.insert(names.begin(), names.end());
  write_record(Json::object());
  for (const std::string& name : names)
    write_file(folder_ / name, MappedFile(trial / name).bytes());
}

void AutoFolder::add(const std::string& name, std::string_view contents) {
  if (files_.insert(name).second) write_record(Json::object());
  write_file(folder_ / name, contents);
}

void AutoFolder::write_record(const Json& record) const {
  Json all{{"format_version", kAutoFormatVersion}, {"files", files_}};
  all.update(record);
  write_file(folder_ / kAutoFile, all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace proa
