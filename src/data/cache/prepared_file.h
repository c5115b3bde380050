// The examples of a data file, as the cache stores them. Little-endian, in this order:
//
//   magic     "PROATOK" and the version, a byte
//   words     int32: each example's ids, then its labels unless they are the same. In version 2,
//             which is for vision-language models, always its labels, and then for each of its
//             images a PreparedImage and the source, padded to a word. In version 3, which is for
//             labelled rows, always its labels, then a PreparedRow, the row's labels, and its place
//             and its file's source, padded to a word. Version 4, for prompts, is version 2 with
//             the facts' size in a word and the facts, padded to a word, before the images. Version
//             5, for reward models and KTO, has a PreparedJudgement there
//   entries   a PreparedEntry for each example, and one for the end
//   report    JSON
//   trailer   uint64: the number of words, that of entries, and XXH3-64 of all before it
#pragma once

#include <memory>
#include <span>

#include "data/cache/scratch_file.h"
#include "data/cache/token_store.h"

namespace proa {

// Where one example starts.
struct PreparedEntry {
  int64_t token = 0;  // The tokens before this example.
  int64_t word = 0;   // The words before it.
  int64_t line = 0;   // As in TokenStore.
  int32_t fork = 0;
  int32_t shared = 0;
};

// The record of one of an example's images. Without a source it has that of the one before. Without
// a grid it is the next frame of that one.
struct PreparedImage {
  int32_t start = 0;
  ImageSize grid;
  uint32_t source_bytes : 31 = 0;
  uint32_t has_more : 1 = 0;  // The run's row_gap, part and time follow, before the source.
  uint64_t checksum = 0;
  uint64_t stamp = 0;
};

// The record of a labelled row.
struct PreparedRow {
  Target target = Target::next_token;
  int32_t second_segment = 0;
  uint32_t labels = 0;
  uint32_t place_bytes = 0;
  uint64_t source_bytes = 0;
  uint64_t checksum = 0;
  uint64_t stamp = 0;
};

// The record of a reward model's pair, or of a reply for KTO.
struct PreparedJudgement {
  Target target = Target::next_token;
  int32_t second_segment = 0;
  float row_target = 0;
};

// What a file holds beside tokens. Each value is that layout's version.
enum class PreparedLayout : char {
  tokens = 1,
  with_images = 2,
  labelled = 3,
  prompts = 4,
  judged = 5
};

// Returns the layout that rows with these options need.
PreparedLayout layout_for(const RowOptions& options);

// Writes such a file, an example at a time.
class PreparedWriter {
 public:
  // A long table of entries waits in `folder`.
  PreparedWriter(ScratchFile& output, const fs::path& folder,
                 PreparedLayout layout = PreparedLayout::tokens);

  // Appends an example, with its row's line or place.
  void add(const Example& example, int64_t line, std::string_view place = {});

  // Lengthens the last example, in which every token must be trained.
  void extend(std::span<const int32_t> ids);

  // Ends the file, and opens it for reading.
  std::unique_ptr<TokenStore> finish(const DatasetReport& report);

 private:
  void write(std::string_view bytes);
  void write_words(std::span<const int32_t> words);

  void write_padded(std::string record);

  ScratchFile& output_;
  ScratchFile entries_;
  std::shared_ptr<void> checksum_;
  PreparedEntry next_;
  PreparedLayout layout_;
};

// Opens such a file, and checks every byte. Throws InputError if it is damaged or of another
// version.
std::unique_ptr<TokenStore> open_prepared(SharedBytes file);

}  // namespace proa
