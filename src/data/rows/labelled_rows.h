// Reading the labelled rows that classifiers, taggers and speech models train on.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/files.h"
#include "data/labels.h"
#include "data/rows/row_formats.h"
#include "data/rows/row_mapping.h"

namespace proa {

// A text, an image or a sound, with its labels or its transcript.
struct LabelledRow {
  std::string place;  // "FILE:LINE", or a file of its own.
  std::string text;   // For a sound, its transcript.
  std::optional<std::string> text_pair;
  fs::path file;                     // The image or the sound.
  std::string language;              // Of a sound, if the row gives it.
  std::vector<std::string> words;    // If each has a label.
  std::vector<std::string> labels;   // One for each word, or else those of the whole row.
  bool has_list = false;             // The row's labels were written as a list.
  std::optional<Sequence> dialogue;  // An input that is a prompt with a reply, in place of a text.
};

// The tables in a folder that has no folders of classes, and otherwise the path itself.
std::vector<std::string> labelled_sources_at(const fs::path& path);

// Cuts a source into rows: a table or JSON, CoNLL's columns, or a folder with a folder for each
// class. `on_skip` is as for read_table_rows.
void read_labelled_source(const fs::path& path, Medium medium, const RowMapping& mapping,
                          const RowVisitor& visit,
                          const std::function<void(int64_t line)>& on_skip = {});

// Where the relative paths in such a source start: at `media_dir`, or else at the file's folder.
fs::path media_folder(const fs::path& source, Medium medium, const fs::path& media_dir);

// One such row, without its place. With `splits_labels`, commas divide a label into a list.
LabelledRow parse_labelled_row(const RowValue& row, Medium medium, const fs::path& media_dir,
                               bool splits_labels = false);

// All the rows of a source, parsed.
std::vector<LabelledRow> read_labelled_rows(const fs::path& path, Medium medium,
                                            const fs::path& media_dir,
                                            const RowMapping& mapping = {});

// Whether a source has labelled texts, and not conversations, by its first row.
bool has_labelled_texts(const fs::path& source, const RowMapping& mapping);

// What rows with these columns label, if they have an input and a label.
std::optional<Medium> labelled_medium(std::span<const std::string> columns);

// "A+B" if rows with these columns have two texts, and otherwise empty.
std::string joined_text_pair(std::span<const std::string> columns);

// Whether a row has words and a list of their tags.
bool has_tagged_words(const RowValue& row);

// These test a file's extension: for a table, JSON or plain text; and for an image.
bool is_named_as_text(const fs::path& path);
bool is_named_as_image(const fs::path& path);

// The input in each row of a table or JSON file, which needs no label, and the row as it is
// written. With `takes_dialogues`, a row without a text may have a prompt and a reply.
void read_inputs(const fs::path& file, Medium medium, const RowMapping& mapping,
                 const std::function<void(LabelledRow, const RowValue&)>& visit,
                 bool takes_dialogues = false);

// Each row's text or pair, if the file is a table or JSON, and otherwise the whole file as one.
void read_texts(const fs::path& file, const std::string& encoding,
                const std::function<void(LabelledRow)>& visit);

// Returns the files in and below a folder whose extension suits the medium, sorted. Hidden ones are
// left out, and the others are counted in a warning.
std::vector<fs::path> files_in(const fs::path& folder, Medium medium);

}  // namespace proa
