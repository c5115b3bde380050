// Turns raw records into rows for the trainer.
#pragma once

#include <functional>

#include "apps/auto/detect.h"

namespace proa {

// A record that the trainer can read, with what checks and reports need of it.
struct DataRow {
  std::string place;
  std::string line;                 // As a line of JSON for the trainer.
  std::string input;                // A text, the turns before a reply, or an image's path.
  std::string answer;               // A label, the tags, or the reply.
  std::vector<std::string> words;   // If each has a label.
  std::vector<std::string> labels;  // Otherwise one, or none.
  uint64_t input_key = 0;           // Equal for inputs that differ only in case and spacing.
  uint64_t group_key = 0;           // Equal for near-duplicates too, which share a split.
  int64_t length = 0;               // In characters, or an image's longer side.
  fs::path media;                   // Where the images of a conversation are, if it has any.
  bool calls_tools = false;         // In its last reply.
  std::optional<DataSplit> split;
};

// Makes a row of each usable record, in their order. Each image is decoded; once `is_late` holds,
// the rest are left out.
std::vector<DataRow> interpret(const std::vector<Record>& records, DataKind kind,
                               const std::function<bool()>& is_late, DataFindings& findings);

}  // namespace proa
