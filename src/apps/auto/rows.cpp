#include "apps/auto/rows.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "apps/auto/calls.h"
#include "core/error.h"
#include "core/strings.h"
#include "core/threads.h"
#include "core/unicode.h"
#include "data/mixing.h"
#include "data/rows/labelled_rows.h"
#include "data/rows/row_formats.h"
#include "io/media/image.h"

namespace proa {
namespace {

constexpr int64_t kRowsAlwaysRead = 1000;

uint64_t key_of(std::string_view text) {
  std::string plain;
  for (const char c : lower_case(trim(text))) {
    const bool is_space = std::isspace(static_cast<unsigned char>(c)) != 0;
    if (!is_space || !plain.ends_with(' ')) plain += is_space ? ' ' : c;
  }
  return XXH64(plain.data(), plain.size(), 0);
}

std::string text_of(const Json& message) {
  const Json content = message.value("content", Json(""));
  std::string text = content.is_string() ? content.get<std::string>() : "";
  for (const Json& part : content.is_array() ? content : Json::array())
    text += part.value("text", "");
  return message.contains("tool_calls") ? text + to_json_line(message["tool_calls"]) : text;
}

// What the model is given, and its last reply.
std::pair<std::string, std::string> sides_of(const Sequence& sequence) {
  if (const auto* plain = std::get_if<Completion>(&sequence)) {
    if (plain->prompt.empty()) return {plain->completion, ""};
    return {plain->prompt, plain->completion};
  }
  if (const auto* passage = std::get_if<Passage>(&sequence)) return {passage->text, ""};
  if (const auto* tokens = std::get_if<Example>(&sequence))
    return {fmt::to_string(fmt::join(tokens->ids, " ")), ""};
  const auto& conversation = std::get<Conversation>(sequence);
  if (std::ranges::count(conversation.train_reply(), true) == 0)
    throw InputError("there is no reply to learn");
  if (conversation.has_empty_reply()) throw InputError("a reply is empty");
  const Json& messages = conversation.messages();
  std::vector<std::string> turns;
  for (const ShownMedia& shown : conversation.shown())
    turns.insert(turns.end(), shown.sources.begin(), shown.sources.end());
  for (size_t i = 0; i + 1 < messages.size(); ++i) {
    turns.push_back((messages.size() > 2 ? messages[i].value("role", "") + ": " : "") +
                    text_of(messages[i]));
  }
  return {fmt::to_string(fmt::join(turns, "\n")), text_of(messages.back())};
}

void read_for_language_model(const Record& record, DataKind kind, DataRow& row) {
  const auto formats = kind == DataKind::chat          ? reply_formats()
                       : kind == DataKind::preferences ? pair_formats()
                                                       : document_formats();
  const bool lists_images =
      !record.row["images"].is_empty() || !record.row["image_info"].is_empty();
  const Sample sample = parse_row(record.row, formats, lists_images);
  if (lists_images) row.media = fs::absolute(record.folder / ".").lexically_normal();
  std::tie(row.input, row.answer) = sides_of(sample[0]);
  if (const auto* chat = std::get_if<Conversation>(&sample.front())) {
    require_fitting_calls(*chat);
    row.calls_tools = chat->messages().back().contains("tool_calls");
  }
  if (sample.size() > 1) {
    const std::string rejected = sides_of(sample[1]).second;
    if (!rejected.empty() && rejected == row.answer)
      throw InputError("the two replies are the same");
    row.answer += "\n\nRejected: " + rejected;
  }
  row.line = to_json_line(record.row.json());
}

void read_image(const fs::path& file, DataRow& row) {
  row.input = fs::absolute(file).lexically_normal();
  if (find_invalid_utf8(row.input) != std::string::npos)
    throw InputError("the path is not UTF-8; rename it");
  const Image image = decode_image(read_file(file), file.string());
  row.input_key = XXH64(image.bytes.data(), image.bytes.size(), image.size.width);
  row.length = std::max(image.size.width, image.size.height);
  row.line = to_json_line({{"image", row.input}, {"label", row.answer}});
}

void read_labelled(const Record& record, DataKind kind, DataRow& row) {
  const bool is_image = kind == DataKind::image_classification;
  const LabelledRow read =
      parse_labelled_row(record.row, is_image ? Medium::image : Medium::text, record.folder);
  if (read.words.empty() == (kind == DataKind::entities))
    throw InputError("the other rows are for {}", name_of(kind));
  if (read.text_pair || read.has_list)
    throw InputError("proa auto takes one text and one label a row; proa train takes more");
  row.words = read.words;
  row.labels = read.labels;
  row.answer = fmt::to_string(fmt::join(read.labels, " "));
  if (is_image) return read_image(read.file, row);
  row.input = read.words.empty() ? read.text : fmt::to_string(fmt::join(read.words, " "));
  row.line =
      to_json_line(read.words.empty() ? Json{{"text", read.text}, {"label", row.answer}}
                                      : Json{{"tokens", read.words}, {"ner_tags", read.labels}});
}

DataRow interpret(const Record& record, DataKind kind) {
  DataRow row{.place = record.place, .split = record.split};
  has_labels(kind) ? read_labelled(record, kind, row) : read_for_language_model(record, kind, row);
  if (kind == DataKind::image_classification) return row;
  if (trim(row.input).empty()) throw InputError("the text is empty");
  row.input_key = key_of(row.input);
  row.length = count_chars(row.input) + (has_labels(kind) ? 0 : count_chars(row.answer));
  return row;
}

}  // namespace

std::vector<DataRow> interpret(const std::vector<Record>& records, DataKind kind,
                               const std::function<bool()>& is_late, DataFindings& findings) {
  std::vector<DataRow> rows(records.size());
  std::vector<std::string> faults(records.size()), unfit_calls(records.size());
  const std::vector<int64_t> order = permutation(std::ssize(records), 0);  // Folders come by class.
  parallel_for(std::ssize(records), [&](int64_t turn) {
    if (turn >= kRowsAlwaysRead && is_late()) return;
    const Record& record = records[order[turn]];
    try {
      rows[order[turn]] = interpret(record, kind);
    } catch (const UnfitCall& error) {
      unfit_calls[order[turn]] = record.place + ": " + error.what();
    } catch (const InputError& error) {
      const std::string fault = error.what();
      faults[order[turn]] = fault.starts_with(record.place) ? fault : record.place + ": " + fault;
    }
  });
  for (size_t i = 0; i < rows.size(); ++i) {
    if (!faults[i].empty()) {
      note_unreadable(findings, faults[i]);
    } else if (!unfit_calls[i].empty()) {
      findings.count("calls", "have a call that does not fit its tool, and are left out",
                     unfit_calls[i]);
    } else if (rows[i].line.empty()) {
      findings.count("unread", "are left out, as there is no time to read them", records[i].place);
    }
  }
  std::erase_if(rows, [](const DataRow& row) { return row.line.empty(); });
  return rows;
}

}  // namespace proa
