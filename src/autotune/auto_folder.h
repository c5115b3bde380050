#pragma once

#include <set>

#include "core/folder_lock.h"
#include "core/json.h"

namespace proa {

inline constexpr int64_t kAutoFormatVersion = 1;
inline constexpr const char* kAutoFile = "auto.json";
inline constexpr const char* kReportFile = "report.html";

// The contents of a folder's auto.json. Throws InputError if they are damaged or too new.
Json read_auto_record(const fs::path& folder);

// The output folder of `proa auto`. It holds a lock, and knows which of the files are Proa's.
class AutoFolder {
 public:
  // Throws InputError if the folder holds anything that Proa did not write.
  explicit AutoFolder(const fs::path& folder);

  fs::path splits() const { return folder_ / "data"; }
  fs::path trials() const { return folder_ / "trials"; }

  // The record of a search that left a model here, or else null.
  Json earlier() const;

  // Removes what an earlier search wrote.
  void begin();

  // Makes this the output folder of the run that `trial` holds.
  void adopt(const fs::path& trial);

  void add(const std::string& name, std::string_view contents);
  void write_record(const Json& record) const;

 private:
  fs::path folder_;
  FolderLock lock_;
  std::set<std::string> files_;
};

}  // namespace proa
