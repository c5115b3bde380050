#include "data/rows/labelled_rows.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/log.h"
#include "core/strings.h"
#include "core/unicode.h"
#include "data/rows/header.h"
#include "data/rows/judged_rows.h"
#include "data/rows/row_formats.h"
#include "data/rows/row_value.h"
#include "data/rows/spellings.h"
#include "io/tables/file_kinds.h"
#include "io/tables/rows.h"

namespace proa {
namespace {

// What a column may be called. The first that a row has is taken.
using Names = ColumnNames;
const Names& kTextNames = spellings_of("text");
const Names& kSoundNames = spellings_of("audio");
const Names& kImageNames = spellings_of("image");
const Names& kLabelNames = spellings_of("label");
const Names& kWordNames = spellings_of("tokens");
const Names& kTagNames = spellings_of("tags");
const Names kTranscriptNames{"text", "sentence", "transcription", "transcript"};
// A column with one of these names is the label if no other is. All but the first need a pair.
const Names kScoreNames{"target", "score", "similarity", "relevance"};
const Names kSplitNames{"train", "training", "validation", "valid", "val", "dev", "eval", "test"};

// The names of a pair's first column, and of its second. text_pair goes with any text.
const std::vector<std::pair<Names, Names>> kPairNames{
    {kTextNames, {"text_pair"}},
    {{"sentence1"}, {"sentence2"}},
    {{"premise"}, {"hypothesis"}},
    {{"question1"}, {"question2"}},
    {{"text1"}, {"text2"}},
    {{"text_a"}, {"text_b"}},
    {{"sentence_a"}, {"sentence_b"}},
    {{"claim"}, {"evidence", "text"}},
    {{"question", "query"},
     {"text", "sentence", "content", "passage", "document", "context", "answer", "response"}},
};

// The names of the columns of a pair of texts, if there is one.
std::optional<std::pair<std::string_view, std::string_view>> pair_in(
    std::span<const std::string> columns) {
  for (const auto& [firsts, seconds] : kPairNames) {
    const auto first = std::ranges::find_first_of(firsts, columns);
    const auto second = std::ranges::find_first_of(seconds, columns);
    if (first != firsts.end() && second != seconds.end()) return std::pair(*first, *second);
  }
  return std::nullopt;
}

bool has_label(std::span<const std::string> columns) {
  return has_any(columns, kLabelNames) || has_any(columns, {kScoreNames[0]}) ||
         (pair_in(columns) && has_any(columns, kScoreNames));
}

// Beside a column that is called just that, the others are not the label.
void refuse_rival_labels(std::vector<std::string> columns) {
  if (has_any(columns, {"label", "labels"})) return;
  std::erase_if(columns,
                [](const std::string& name) { return std::ranges::count(kLabelNames, name) == 0; });
  if (columns.size() < 2) return;
  throw InputError(
      "the columns {0} and {1} could each be the label; choose as in columns=label:{0}", columns[0],
      columns[1]);
}

// The roles that a medium's rows need, for a message.
Names roles_for(Medium medium, bool with_target) {
  Names roles{medium == Medium::text ? "text" : medium == Medium::image ? "image" : "audio"};
  if (with_target) roles.emplace_back(medium == Medium::sound ? "text" : "label");
  return roles;
}

bool has_input(std::span<const std::string> columns, Medium medium) {
  return has_any(columns, spellings_of(roles_for(medium, false)[0])) ||
         (medium == Medium::text && has_any(columns, kWordNames));
}

bool has_extension(const fs::path& path, const Names& extensions) {
  return std::ranges::count(extensions, unpacked_extension(path)) > 0;
}

bool suits(const fs::path& path, Medium medium) {
  if (medium == Medium::image) return is_named_as_image(path);
  if (medium == Medium::text) return is_named_as_text(path);
  return has_extension(path, {".wav", ".flac", ".ogg", ".opus", ".mp3", ".aiff", ".aif"});
}

bool is_hidden(const fs::path& path) {
  return path.filename().string().starts_with('.');
}

bool is_class(const fs::directory_entry& entry) {
  return entry.is_directory() && !is_hidden(entry.path());
}

RowValue column(const RowValue& row, const Names& names) {
  const auto found =
      std::ranges::find_if(names, [&](std::string_view name) { return !row[name].is_missing(); });
  return row[found == names.end() ? names[0] : *found];
}

// Throws InputError if a column with a text's name would be left out, and is no copy of those read.
void refuse_further_texts(const RowValue& row, const LabelledRow& read, std::string_view first) {
  for (const auto& [spelling, value] : row.members()) {
    const std::vector name{canonical_name(spelling)};
    if (!value.is_string() || value.is_empty() ||
        !(has_any(name, kTextNames) || has_any(name, spellings_of("text_pair")) ||
          has_any(name, {"context", "passage", "title"})) ||
        value.text() == read.text || value.text() == read.text_pair)
      continue;
    throw InputError(
        "the column {1} would be left out; read it as in columns=text:{0},text_pair:{1} or "
        "columns=text:{0}+{1}, or ignore it with columns=text:{0}",
        first, name[0]);
  }
}

LabelledRow texts_of(const RowValue& row) {
  std::vector<std::string> columns = columns_of(row);
  std::erase_if(
      columns, [&](const std::string& name) { return name == "text_pair" && !row[name].is_set(); });
  const auto pair = pair_in(columns);
  const std::string_view first =
      pair ? pair->first : *std::ranges::find_first_of(kTextNames, columns);
  LabelledRow texts{.text = row[first].text()};
  if (pair && row[pair->second].is_set()) texts.text_pair = row[pair->second].text();
  refuse_further_texts(row, texts, first);
  return texts;
}

// The datasets library writes a sound or an image as an object with its path.
fs::path file_of(const RowValue& row, Medium medium, const fs::path& media_dir) {
  const RowValue file = column(row, medium == Medium::image ? kImageNames : kSoundNames);
  return media_dir / (file.is_object() ? file["path"] : file).text();
}

LabelledRow transcribed_row(const RowValue& row, const fs::path& media_dir) {
  return {.text = column(row, kTranscriptNames).text(),
          .file = file_of(row, Medium::sound, media_dir),
          .language = row["language"].is_empty() ? "" : row["language"].text()};
}

// A table's header is the first line that names the medium's input.
void read_with_header(const fs::path& path, Medium medium, bool with_target,
                      const RowMapping& mapping, RowReading reading, const RowVisitor& visit) {
  reading.is_header = [&, fits = reading.is_header](std::span<const std::string> names) {
    return has_input(names, medium) || (fits && fits(names));
  };
  const auto explain = [&](std::span<const std::string> columns) {
    return advise_columns(columns, roles_for(medium, with_target));
  };
  read_mapped_rows(path, mapping, reading, explain, visit);
}

LabelledRow parse_at_place(const RawRow& raw, const fs::path& path,
                           const std::function<LabelledRow(const RowValue&)>& parse) {
  const RowValue row = RowValue::parse(raw, path.string());
  const std::string place =
      raw.place.empty() ? fmt::format("{}:{}", path.string(), raw.line) : raw.place;
  try {
    LabelledRow parsed = parse(row);
    parsed.place = place;
    return parsed;
  } catch (const InputError& error) {
    throw InputError("{}: {}", place, error.what());
  }
}

std::string label_of(const RowValue& value) {
  if (value.is_empty() || value.is_list() || value.is_object()) value.reject("a label");
  return value.is_string() ? std::string(trim(value.text())) : value.json().dump();
}

// NumPy prints an array with spaces between its numbers.
bool is_numpy_array(std::string_view text) {
  return text.starts_with('[') && text.ends_with(']') &&
         text.find_first_not_of("[]0123456789.e+- ") == std::string_view::npos;
}

LabelledRow tagged_row(const RowValue& row) {
  LabelledRow tagged;
  for (const RowValue& word : column(row, kWordNames).decoded().items())
    tagged.words.push_back(word.text());
  const RowValue tags = column(row, kTagNames).decoded();
  for (const RowValue& tag : tags.items()) tagged.labels.push_back(label_of(tag));
  if (tagged.words.empty()) column(row, kWordNames).reject("one or more words");
  if (tagged.labels.size() != tagged.words.size())
    tags.reject(fmt::format("a tag for each of the {} word(s)", tagged.words.size()));
  return tagged;
}

std::string whole_text(const fs::path& file, const std::string& encoding) {
  TextStream text(read_unpacked(file), file.string(), encoding);
  const std::string_view all = text.peek(kMaxRowBytes + 1);
  if (all.size() > kMaxRowBytes)
    throw InputError("{}: a text is limited to {}", file.string(), format_bytes(kMaxRowBytes));
  return std::string(strip_right(all, [](char32_t code) { return code == '\n'; }));
}

// A line for each word, with its tag in the last column. A blank line ends a sentence.
void read_conll(TextStream& text, const RowVisitor& visit) {
  int64_t first_line = 0;
  std::vector<std::string> words, tags;
  const auto end_sentence = [&] {
    if (words.empty()) return true;
    const Json row{{"tokens", std::exchange(words, {})}, {"ner_tags", std::exchange(tags, {})}};
    return visit({first_line, to_json_line(row)});
  };
  size_t columns = 0;
  while (!text.peek(1).empty()) {
    const int64_t number = text.line();
    std::string line(text.find(
        [](std::string_view rest, bool) { return std::min(rest.find('\n'), rest.size()); }));
    text.skip(line.size() + 1);
    std::ranges::replace(line, '\t', ' ');
    const std::vector<std::string> cells = split_list(line, ' ');
    if (cells.empty() || cells[0] == "-DOCSTART-") {
      if (!end_sentence()) return;
      continue;
    }
    // "# O" is a word with its tag, and "# id = 7" a comment.
    const bool is_comment = cells[0] == "#" && words.empty() && cells.size() > 2 &&
                            (cells.size() != columns || cells[2] == "=");
    if (is_comment) continue;
    if (columns == 0) columns = std::max<size_t>(cells.size(), 2);
    if (cells.size() != columns) {
      throw InputError(
          "{}:{}: {} column(s); expected {}, with the word first and its tag last. A table's name "
          "must end in .csv or .tsv",
          text.file(), number, cells.size(), columns);
    }
    if (words.empty()) first_line = number;
    words.push_back(cells.front());
    tags.push_back(cells.back());
  }
  end_sentence();
}

void read_class_folders(const fs::path& root, Medium medium, const std::string& encoding,
                        const RowVisitor& visit) {
  int64_t rows = 0;
  bool goes_on = true;
  bool names_only_splits = true;
  for (const fs::path& file : files_in(root, medium)) {
    const fs::path within = file.lexically_relative(root);
    if (!within.has_parent_path()) {
      warn("{} is left out, as it is in no class's folder", file.string());
      continue;
    }
    const std::string label = *within.begin();
    if (find_invalid_utf8(label) != std::string::npos)
      throw InputError("{}: the folder's name is not UTF-8; rename it", (root / label).string());
    names_only_splits &= std::ranges::count(kSplitNames, lower_case(label)) > 0;
    const auto add = [&](Cells cells, std::string place) {
      cells.emplace_back("label", label);
      goes_on = goes_on && visit({++rows, std::move(cells), std::move(place)});
    };
    if (medium == Medium::image) {
      add({{"image", file}}, file);
    } else {
      read_texts(file, encoding, [&](LabelledRow row) {
        Cells cells{{"text", std::move(row.text)}};
        if (row.text_pair) cells.emplace_back("text_pair", std::move(*row.text_pair));
        add(std::move(cells), std::move(row.place));
      });
    }
    if (!goes_on) return;
  }
  if (rows == 0)
    throw InputError("{}: there are no rows; give each class a folder in it", root.string());
  if (names_only_splits) {
    throw InputError("{}: its folders are named as splits, not as classes; name one split's data",
                     root.string());
  }
}

}  // namespace

std::vector<std::string> labelled_sources_at(const fs::path& path) {
  std::error_code unreadable;
  if (std::ranges::any_of(fs::directory_iterator(path, unreadable), is_class)) return {path};
  std::vector<std::string> tables = data_files_at(path);
  std::erase_if(tables, [](const std::string& file) { return !has_row_extension(file); });
  return tables.empty() ? std::vector<std::string>{path} : tables;
}

void read_labelled_source(const fs::path& path, Medium medium, const RowMapping& mapping,
                          const RowVisitor& visit,
                          const std::function<void(int64_t line)>& on_skip) {
  if (std::error_code unreadable; fs::is_directory(path, unreadable)) {
    if (medium != Medium::sound) return read_class_folders(path, medium, mapping.encoding, visit);
    throw InputError("{}: is a folder; name a table of sounds and their transcripts",
                     path.string());
  }
  RowReading reading{.on_skip = on_skip};
  if (medium == Medium::text) {
    reading.read_plain_text = [&](TextStream& text, std::string_view opening) {
      const bool is_conll = !has_row_extension(path) && !trim(opening).starts_with("{\"");
      if (is_conll) read_conll(text, visit);
      return is_conll;
    };
  }
  read_with_header(path, medium, true, mapping, reading, visit);
}

fs::path media_folder(const fs::path& source, Medium medium, const fs::path& media_dir) {
  std::error_code unreadable;
  if (medium == Medium::text || fs::is_directory(source, unreadable)) return {};
  return media_dir.empty() ? source.parent_path() : media_dir;
}

LabelledRow parse_labelled_row(const RowValue& row, Medium medium, const fs::path& media_dir,
                               bool splits_labels) {
  if (medium == Medium::sound) return transcribed_row(row, media_dir);
  if (medium == Medium::text && has_tagged_words(row)) return tagged_row(row);
  const std::vector<std::string> columns = columns_of(row);
  const bool lacks_input = !has_any(columns, spellings_of(roles_for(medium, false)[0]));
  if (lacks_input || !has_label(columns)) {
    throw InputError("{} is missing; {}", roles_for(medium, true)[lacks_input ? 0 : 1],
                     advise_columns(columns, roles_for(medium, true)));
  }
  LabelledRow parsed = medium == Medium::image
                           ? LabelledRow{.file = file_of(row, medium, media_dir)}
                           : texts_of(row);
  refuse_rival_labels(columns);
  const RowValue labels =
      column(row, has_any(columns, kLabelNames) ? kLabelNames : kScoreNames).decoded();
  parsed.has_list = labels.is_list();
  if (labels.is_string() && labels.text().starts_with("['")) labels.reject_python();
  if (labels.is_string() && is_numpy_array(labels.text()))
    labels.reject("a list in JSON, with commas, such as [0, 1, 0]");
  if (splits_labels && labels.is_string()) {
    std::string cell(labels.text());
    std::ranges::replace_if(cell, [](char c) { return c == ';' || c == '|'; }, ',');
    parsed.labels = split_list(cell);
    parsed.has_list = parsed.labels.size() != 1;
  } else {
    for (const RowValue& label : labels.one_or_more()) parsed.labels.push_back(label_of(label));
  }
  return parsed;
}

std::vector<LabelledRow> read_labelled_rows(const fs::path& path, Medium medium,
                                            const fs::path& media_dir, const RowMapping& mapping) {
  std::vector<LabelledRow> rows;
  for (const fs::path file : labelled_sources_at(path)) {
    const fs::path folder = media_folder(file, medium, media_dir);
    read_labelled_source(file, medium, mapping, [&](const RawRow& raw) {
      rows.push_back(parse_at_place(raw, file, [&](const RowValue& row) {
        return parse_labelled_row(mapping.apply(row), medium, folder);
      }));
      return true;
    });
  }
  if (rows.empty()) throw InputError("{}: has no rows", path.string());
  return rows;
}

// A pipe can be read only once, and a faulty file gets its error from the reader that follows.
bool has_labelled_texts(const fs::path& source, const RowMapping& mapping) {
  const fs::path path = labelled_sources_at(source).front();
  std::error_code unreadable;
  if (fs::is_directory(path, unreadable)) {
    // Tables in folders are more likely a language model's shards than the texts of classes.
    const auto is_table = [](const fs::directory_entry& entry) {
      return entry.is_regular_file() && has_row_extension(entry.path());
    };
    return std::ranges::any_of(fs::directory_iterator(path, unreadable), is_class) &&
           std::ranges::none_of(fs::recursive_directory_iterator(path, unreadable), is_table);
  }
  if (!fs::is_regular_file(path, unreadable)) return false;
  if (has_extension(path, {".conll", ".iob", ".iob2", ".bio"})) return true;
  const auto is_labelled = [](std::span<const std::string> columns) {
    return labelled_medium(columns) == Medium::text && !fits_format(columns, reply_formats());
  };
  const auto is_header = [&](std::span<const std::string> names) {
    const std::vector<std::string> columns = mapping.rename(names);
    return fits_format(columns, reply_formats()) || is_labelled(columns);
  };
  bool found = false;
  try {
    read_rows(
        path, {.is_header = is_header, .on_skip = [](int64_t) {}, .encoding = mapping.encoding},
        [&](const RawRow& raw) {
          found = is_labelled(mapping.rename(columns_of(RowValue::parse(raw, path.string()))));
          return false;
        });
  } catch (const InputError&) {
    return false;
  }
  return found;
}

std::optional<Medium> labelled_medium(std::span<const std::string> columns) {
  const auto has = [&](const Names& names) { return has_any(columns, names); };
  if ((has(kWordNames) && has(kTagNames)) || (has(kTextNames) && has_label(columns)))
    return Medium::text;
  if (has(kImageNames) && has(kLabelNames)) return Medium::image;
  return std::nullopt;
}

std::string joined_text_pair(std::span<const std::string> columns) {
  const auto pair = pair_in(columns);
  return pair ? fmt::format("{}+{}", pair->first, pair->second) : "";
}

bool has_tagged_words(const RowValue& row) {
  return column(row, kWordNames).is_set() && column(row, kTagNames).decoded().is_list();
}

bool is_named_as_image(const fs::path& path) {
  return has_extension(path, {".jpg", ".jpeg", ".png", ".webp"});
}

bool is_named_as_text(const fs::path& path) {
  return has_extension(path, {".txt", ".md"}) || has_row_extension(path);
}

std::vector<fs::path> files_in(const fs::path& folder, Medium medium) {
  std::vector<fs::path> files, others;
  try {
    fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink);
    for (; entry != fs::recursive_directory_iterator(); ++entry) {
      if (is_hidden(entry->path())) {
        entry.disable_recursion_pending();
      } else if (!entry->is_directory()) {
        (suits(entry->path(), medium) ? files : others).push_back(entry->path());
      }
    }
  } catch (const fs::filesystem_error& error) {
    throw InputError("{}: cannot list it: {}", folder.string(), error.code().message());
  }
  std::ranges::sort(files);
  if (!others.empty()) {
    warn("{}: {} file(s) of other kinds are left out, such as {}", folder.string(), others.size(),
         std::ranges::min(others).lexically_relative(folder).string());
  }
  return files;
}

void read_inputs(const fs::path& file, Medium medium, const RowMapping& mapping,
                 const std::function<void(LabelledRow, const RowValue&)>& visit,
                 bool takes_dialogues) {
  const auto is_dialogue = [&](std::span<const std::string> columns) {
    return takes_dialogues && !has_input(columns, medium) && fits_format(columns, reply_formats());
  };
  const auto input_of = [&](const RowValue& given) -> LabelledRow {
    const RowValue row = mapping.apply(given);
    const std::vector<std::string> columns = columns_of(row);
    if (is_dialogue(columns)) return {.dialogue = parse_dialogue(row)};
    if (!has_input(columns, medium))
      throw InputError("{}{}", advise_columns(columns, roles_for(medium, false)), mapping.hint());
    if (medium != Medium::text) return {.file = file_of(row, medium, file.parent_path())};
    if (has_any(columns, kTextNames)) return texts_of(row);
    LabelledRow sentence;
    for (const RowValue& word : column(row, kWordNames).decoded().items())
      sentence.text += (sentence.text.empty() ? "" : " ") + word.text();
    return sentence;
  };
  read_with_header(
      file, medium, false, mapping, {.is_header = is_dialogue}, [&](const RawRow& raw) {
        visit(parse_at_place(raw, file, input_of), RowValue::parse(raw, file.string()));
        return true;
      });
}

void read_texts(const fs::path& file, const std::string& encoding,
                const std::function<void(LabelledRow)>& visit) {
  if (!has_row_extension(file)) return visit({file.string(), whole_text(file, encoding)});
  read_inputs(file, Medium::text, {.encoding = encoding},
              [&](LabelledRow row, const RowValue& /*cells*/) { visit(std::move(row)); });
}

}  // namespace proa
