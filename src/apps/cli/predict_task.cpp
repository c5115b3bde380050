// `proa predict` with a model for a task.

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <nlohmann/json.hpp>

#include "api/predictor.h"
#include "apps/cli/answer_table.h"
#include "apps/cli/commands.h"
#include "core/log.h"
#include "core/staging.h"
#include "core/strings.h"
#include "core/terminal.h"
#include "core/unicode.h"
#include "data/rows/labelled_rows.h"
#include "engine/check/choose.h"
#include "io/tables/rows.h"
#include "models/companions.h"

namespace proa {
namespace {

constexpr size_t kNumbersShown = 4;

// An argument that is no file is a text, unless it was probably meant as a file's name.
bool looks_like_a_file(const std::string& argument) {
  std::error_code too_long;
  const bool is_one_word = argument.find(' ') == std::string::npos;
  const fs::path folder = fs::path(argument).parent_path();
  return (is_one_word && fs::is_directory(folder, too_long)) || is_named_as_text(argument) ||
         is_named_as_image(argument);
}

// What was said, or else what the model was trained with. Its labels need not be there.
RowMapping input_columns(const PredictOptions& options, const ModelSource& model, Medium medium) {
  const RowMapping all =
      with_remembered_columns(RowMapping::parse(options.columns, options.encoding), model);
  return medium == Medium::sound ? all.without({"text"}) : all.without({"label", "tags"});
}

// Prints predictions in the order of their inputs, a batch at a time, or adds them to a table.
class PredictionPrinter {
 public:
  PredictionPrinter(const PredictOptions& options, AnswerTable* table)
      : predictor_(options.model, choose_device(options.device), {options.bf16, options.int8}),
        task_(predictor_.task()),
        settings_{options.top_k, options.batch_size, options.truncate, options.language},
        prints_json_(options.json),
        mapping_(input_columns(options, predictor_.source(), medium_of(task_))),
        table_(table) {
    if (table != nullptr && predictor_.labels().problem != ProblemType::single_label)
      settings_.top_k = std::max<int64_t>(predictor_.labels().size(), 1);
    if (!options.language.empty() && task_ != Task::speech_recognition)
      throw InputError("--language is for speech, and {} does {}", options.model, name_of(task_));
  }

  void take_argument(const std::string& argument) {
    std::error_code too_long;
    if (fs::is_directory(argument, too_long)) {
      const Medium medium = medium_of(task_);
      const std::vector<fs::path> files = files_in(argument, medium);
      if (files.empty()) throw InputError("{}: holds no file for {}", argument, name_of(task_));
      for (const fs::path& file : files) take_file(file);
    } else if (medium_of(task_) != Medium::text || fs::exists(argument, too_long)) {
      take_file(argument);
    } else {
      if (looks_like_a_file(argument)) {
        throw InputError(
            "{}: there is no such file; if that is the text itself, give it on standard input",
            argument);
      }
      take({fmt::format("\"{:.40}\"", repair_utf8(argument)), argument}, argument);
    }
  }

  void take_standard_input() {
    if (medium_of(task_) != Medium::text)
      throw InputError("there is no INPUT; name files or folders");
    int64_t number = 0;
    for (std::string line; std::getline(std::cin, line);) {
      if (line.ends_with('\r')) line.pop_back();
      take({fmt::format("standard input:{}", ++number), line}, line);
    }
  }

  void flush() {
    const std::vector<Prediction> predictions = predictor_(waiting_, settings_);
    for (size_t i = 0; i < predictions.size(); ++i) {
      if (predictions[i].is_truncated)
        warn("{}: only its first {} tokens were read", waiting_[i].name, predictions[i].tokens);
      if (table_ != nullptr) table_->add(cells_[i], predictions[i], task_, predictor_.labels());
      if (table_ != nullptr && !prints_json_) continue;
      Json line{{"input", titles_[i]}};
      line.update(to_json(predictions[i], task_));
      print_text("{}\n", prints_json_ ? to_json_line(line)
                                      : waiting_[i].name + ":" + describe(predictions[i]));
    }
    std::fflush(stdout);
    waiting_.clear();
    titles_.clear();
    cells_.clear();
  }

 private:
  void take_file(const fs::path& file) {
    const Medium medium = medium_of(task_);
    if (!has_row_extension(file)) {
      if (medium != Medium::text) return take({file.string(), read_file(file)}, file.string());
      return read_texts(file, mapping_.encoding,
                        [&](const LabelledRow& all) { take({all.place, all.text}, all.place); });
    }
    std::vector<std::pair<LabelledRow, Cells>> rows;
    read_inputs(
        file, medium, mapping_,
        [&](LabelledRow row, const RowValue& written) {
          rows.emplace_back(std::move(row), table_ != nullptr ? cells_of(written) : Cells());
        },
        task_ == Task::text_classification);
    if (rows.empty()) throw InputError("{}: there are no rows", file.string());
    for (const auto& [row, cells] : rows) {
      take({row.place, medium == Medium::text ? row.text : read_file(row.file), row.text_pair,
            row.dialogue},
           row.place, cells);
    }
  }

  void take(PredictInput input, std::string title, const Cells& cells = {}) {
    cells_.push_back(cells.empty() ? Cells{{"input", title}} : cells);
    waiting_.push_back(std::move(input));
    titles_.push_back(std::move(title));
    if (std::ssize(waiting_) == settings_.batch_size) flush();
  }

  std::string describe(const Prediction& prediction) const {
    if (task_ == Task::speech_recognition) return fmt::format(" {}", trim(prediction.transcript));
    if (prediction.reward) return fmt::format(" {:.4f}", *prediction.reward);
    std::string text;
    for (const auto& [label, score] : prediction.labels)
      text += fmt::format("\n  {:.4f}  {}", score, label);
    for (const auto& [label, score, words, start, end] : prediction.entities)
      text += fmt::format("\n  {:.4f}  {}  {} ({}-{})", score, label, words, start, end);
    const std::vector<float>& numbers = prediction.embedding;
    for (size_t i = 0; i < std::min(kNumbersShown, numbers.size()); ++i)
      text += fmt::format(" {:.4f}", numbers[i]);
    if (!numbers.empty()) text += fmt::format(" ... (--json gives all {})", numbers.size());
    return text.empty() ? " no entities" : text;
  }

  Predictor predictor_;
  Task task_;
  PredictSettings settings_;
  bool prints_json_;
  RowMapping mapping_;
  AnswerTable* table_;  // Null without --output.
  std::vector<Cells> cells_;
  std::vector<PredictInput> waiting_;
  std::vector<std::string> titles_;  // What JSON calls each: its place, or else the text itself.
};

}  // namespace

void run_predict_task(const PredictOptions& options) {
  std::optional<NewOutput> staged;
  if (!options.output.empty()) {
    if (!lower_case(options.output).ends_with(".csv"))
      throw InputError("--output: {} does not end in .csv; for JSON, use --json", options.output);
    staged.emplace("--output", options.output, NewOutput::Kind::file);
  }
  AnswerTable table;
  PredictionPrinter printer(options, staged ? &table : nullptr);
  if (options.inputs.empty()) printer.take_standard_input();
  for (const std::string& argument : options.inputs) printer.take_argument(argument);
  printer.flush();
  if (!staged) return;
  write_file(staged->path(), table.as_csv());
  staged->commit();
  inform("wrote {}", options.output);
}

}  // namespace proa
