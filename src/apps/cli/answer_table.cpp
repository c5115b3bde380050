#include "apps/cli/answer_table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/strings.h"

namespace proa {
namespace {

// A spreadsheet runs a cell that starts with one of these, unless it is only a number.
bool starts_like_a_formula(std::string_view cell) {
  const std::string_view text = trim(cell);
  const bool is_number =
      text.size() > 1 && (text[0] == '-' || text[0] == '+') &&
      (text.find_first_not_of("0123456789.,", 1) == text.npos || Json::accept(text));
  return (text.find_first_of("=+-@") == 0 && !is_number) || cell.find_first_of("\t\r") == 0;
}

std::string csv_line(const std::vector<std::string>& cells) {
  std::string line;
  for (const std::string& cell : cells) {
    // Some spreadsheets cut an unquoted cell at a semicolon or a tab too.
    const bool is_quoted = cell.find_first_of(",;\t\"\r\n") != std::string::npos;
    line += &cell == cells.data() ? "" : ",";
    line += is_quoted ? "\"" : "";
    line += starts_like_a_formula(cell) ? "'" : "";
    for (const char c : cell) line.append(c == '"' ? 2 : 1, c);
    line += is_quoted ? "\"" : "";
  }
  return line + "\r\n";
}

// The answer, and its score if it has one.
std::pair<std::string, std::string> answer_cells(const Prediction& prediction, Task task,
                                                 const LabelSet& labels) {
  if (task == Task::speech_recognition) return {std::string(trim(prediction.transcript)), ""};
  if (prediction.reward) return {fmt::format("{:.6g}", *prediction.reward), ""};
  if (prediction.labels.empty()) {
    const Json all = to_json(prediction, task);
    return {to_json_line(all.at(task == Task::embedding ? "embedding" : "entities")), ""};
  }
  std::vector<std::string> names, scores;
  if (labels.problem == ProblemType::regression) {
    for (const std::string& name : labels.names) {
      const auto found = std::ranges::find(prediction.labels, name, &ScoredLabel::label);
      scores.push_back(fmt::format("{:.6g}", found->score));
    }
    return {fmt::to_string(fmt::join(scores, ", ")), ""};
  }
  for (const auto& [label, score] : prediction.labels) {
    if (labels.problem == ProblemType::single_label ? !names.empty() : score < 0.5) break;
    names.push_back(label);
    scores.push_back(fmt::format("{:.4f}", score));
  }
  return {fmt::to_string(fmt::join(names, ", ")), fmt::to_string(fmt::join(scores, ", "))};
}

}  // namespace

Cells cells_of(const RowValue& row) {
  Cells cells;
  for (const auto& [name, value] : row.members()) {
    cells.emplace_back(name, value.is_string() ? value.text()
                             : value.is_set()  ? to_json_line(value.json())
                                               : "");
  }
  return cells;
}

void AnswerTable::add(const Cells& cells, const Prediction& prediction, Task task,
                      const LabelSet& labels) {
  Row& row = rows_.emplace_back();
  std::map<std::string, int> uses;
  for (const auto& [name, text] : cells) {
    const auto [place, is_new] = places_.try_emplace({name, uses[name]++}, names_.size());
    if (is_new) names_.push_back(name);
    row.cells.resize(names_.size());
    row.cells[place->second] = text;
  }
  std::tie(row.answer, row.score) = answer_cells(prediction, task, labels);
  has_scores_ |= !row.score.empty();
}

std::string AnswerTable::as_csv() const {
  std::vector<std::string> header = names_;
  for (std::string name : {"prediction", "prediction_score"}) {
    while (std::ranges::count(header, name, canonical_name) > 0) name.insert(0, "new_");
    header.push_back(name);
  }
  header.resize(names_.size() + (has_scores_ ? 2 : 1));
  std::string text = csv_line(header);
  for (Row row : rows_) {
    row.cells.resize(names_.size());
    row.cells.insert(row.cells.end(), {row.answer, row.score});
    row.cells.resize(header.size());
    text += csv_line(row.cells);
  }
  // Without a byte order mark, Excel takes UTF-8 for a legacy encoding.
  const bool is_ascii = std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
  return is_ascii ? text : "\uFEFF" + text;
}

}  // namespace proa
