// The options that say which files are read, and how their rows become examples.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/files.h"
#include "data/labels.h"
#include "data/processors/processor.h"
#include "data/rows/row_mapping.h"

namespace proa {

// What happens to a row that is too long: it is dropped, it loses that side, or its prompts and
// replies both lose their ends.
enum class Truncation { drop, left, right, both };

// What a data file's rows hold, and so which columns they need. An objective declares it.
enum class RowKind {
  replies,       // Conversations or completions.
  pairs,         // A chosen and a rejected reply. max_seq_len bounds each side.
  documents,     // Text that is trained throughout and kept whole.
  labelled,      // A text, an image or a sound, with its labels or its transcript.
  prompts,       // What a model is to answer, with whatever scores the answer.
  unpaired,      // Replies that are each marked as good or bad.
  reward_pairs,  // Pairs whose sides a reward model reads whole.
};

// Whether rows of a kind have a chosen and a rejected reply.
inline bool holds_pairs(RowKind kind) {
  return kind == RowKind::pairs || kind == RowKind::reward_pairs;
}

// Whether max_prompt_len bounds them.
inline bool limits_prompts(RowKind kind) {
  return holds_pairs(kind) || kind == RowKind::unpaired || kind == RowKind::prompts;
}

// How a transcript becomes a speech model's tokens.
struct TranscriptFormat {
  // The tokens before it, for a row's language or, if that is empty, the job's.
  std::function<std::vector<int32_t>(const std::string& language)> prompt;
  int32_t end_token = 0;
  double max_seconds = 0;
  std::string key;  // Differs wherever `prompt` does.
};

// What only labelled rows need. A reward model that is an encoder needs the class token too.
struct LabelledOptions {
  Medium medium = Medium::text;
  bool needs_class_token = false;
  bool splits_labels = false;  // As for parse_labelled_row.
  TranscriptFormat transcripts;
};

// How a row becomes examples. Every field is part of a cached file's key.
struct RowOptions {
  int64_t max_seq_len = 4096;
  Truncation truncation = Truncation::drop;
  int64_t vocab_size = 0;  // 0: unknown, so ids have no upper bound.
  RowKind kind = RowKind::replies;
  bool share_prompts = true;
  int64_t max_prompt_len = INT32_MAX;
  bool train_on_prompt = false;
  bool mask_history = false;  // Only a conversation's last reply is trained.
  bool removes_thoughts = false;
  std::optional<ImageProcessor> images;  // A vision-language model's.
  LabelledOptions labelled;
};

// A file or folder of training data, and how to read it.
struct DataSource {
  std::string path;  // A file, or a folder of files.
  std::string type;  // Detected if empty.
  RowMapping mapping;
  int64_t max_rows = INT64_MAX;  // No more are read.
  int64_t samples = 0;           // If not 0, so many of the rows are drawn at random.
  std::string media_dir;

  // Returns the folders in which an image's relative path may start: media_dir, or else this file's
  // folder and the current one.
  std::vector<fs::path> image_folders() const {
    if (!media_dir.empty()) return {fs::absolute(media_dir)};
    return {fs::absolute(path).parent_path(), fs::current_path()};
  }
};

// Where tokenized files are cached, and how much of them.
struct CacheOptions {
  fs::path folder;  // Without one, nothing is kept.
  int64_t max_bytes = int64_t{32} << 30;
};

}  // namespace proa
