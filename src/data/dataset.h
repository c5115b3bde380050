#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "data/encode.h"

namespace proa {

// What happens to a row that is too long: it is dropped, or loses that side.
enum class Truncation { drop, left, right };

struct DatasetOptions {
  std::vector<std::string> paths;
  std::vector<std::string> types;  // None (detected), one for all files, or one for each.
  int64_t max_seq_len = 4096;
  Truncation truncation = Truncation::drop;
  int64_t vocab_size = 0;  // 0: unknown, so ids have no upper bound.
  // Each row is a preference pair, and max_seq_len bounds each of its sides.
  bool pairs = false;
  bool share_prompts = true;
  int64_t max_prompt_len = INT32_MAX;
  // Each row is a document, which is trained throughout and kept whole.
  bool documents = false;
};

// The rows to which one thing happened.
struct Tally {
  int64_t count = 0;
  std::vector<std::string> first_places;  // "FILE:LINE", for the first few.
};

struct DatasetReport {
  int64_t rows = 0;  // As read, dropped ones included.
  int64_t tokens = 0;
  int64_t trained_tokens = 0;  // Labels after the shift.
  int64_t max_seq_len = 0;
  int64_t max_prompt_len = 0;  // Of pairs only.
  Tally conversations;         // Went through the chat template.
  Tally too_long;              // Dropped.
  Tally unlabelled;            // Dropped, with nothing to learn.
  Tally empty_document;        // Dropped.
  Tally no_choice;           // Dropped: a pair whose sides are alike, or are not one sequence each.
  Tally truncated;           // Kept, like the rest.
  Tally special_text;        // The row's own text spells a special token.
  Tally empty_reply;         // Teaches only to stop.
  Tally dropped_reasoning;   // The template left out a trained reply's reasoning.
  Tally dropped_tool_calls;  // The same for its tool calls.
  Tally split;               // Became several examples, as the template rewrites earlier turns.
  std::set<std::string> special_tokens;
};

// The examples [begin, end), which belong together but do not see each other.
struct Row {
  int64_t begin = 0;
  int64_t end = 0;

  bool operator==(const Row&) const = default;
};

struct DataFile {
  std::string path;
  int64_t rows_end = 0;  // The rows kept from this file and those before it.
};

struct Dataset {
  std::vector<Example> examples;
  std::vector<std::string> places;  // "FILE:LINE" of each example.
  // As loaded, what each row of the files became. Once arranged, what an epoch's batches count.
  std::vector<Row> rows;
  std::vector<DataFile> files;  // As loaded only, like the report.
  DatasetReport report;
  int64_t first_identity = 0;

  int64_t size() const { return std::ssize(rows); }
  int64_t example_count() const { return std::ssize(examples); }
  std::vector<Example> examples_of(std::span<const int64_t> numbers) const;

  // The most examples that this many rows can hold.
  int64_t most_examples(int64_t row_count) const;

  // Of the examples, and of the rows that they make. Stored runs hold it.
  uint64_t checksum() const;

  // For each id of the vocabulary, whether it is a label.
  std::vector<bool> label_set(int64_t vocabulary) const;
};

// Reads and tokenizes every row. `encoder` is called at most once, and only if a row holds text.
// Throws InputError for a faulty row, or if no row is left to train on.
Dataset load_dataset(const DatasetOptions& options,
                     const std::function<const ChatEncoder&()>& encoder);

// Logs the sizes of the set called `name`, and a warning for each tally.
void log_report(const Dataset& dataset, std::string_view name);

}  // namespace proa
