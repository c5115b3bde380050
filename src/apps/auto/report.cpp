#include "apps/auto/report.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/base64.h"
#include "core/process.h"
#include "core/strings.h"
#include "core/unicode.h"
#include "score/predictions.h"
#include "train/report/loss_plot.h"

namespace proa {
namespace {

using Line = std::vector<std::string>;  // As HTML.

constexpr size_t kLargestImage = 1 << 20;
constexpr size_t kMostLabelsInMatrix = 24;

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --line: #8884; --soft: #8881; --dim: #6b7280; }
@media (prefers-color-scheme: dark) { :root { --dim: #9ca3af; } svg { filter: invert(.92) hue-rotate(180deg); } }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2.5rem auto; padding: 0 1.25rem; }
h1 { margin-bottom: .25rem; } h2 { margin-top: 2.25rem; font-size: 1.15rem; }
table { border-collapse: collapse; margin: .75rem 0; font-variant-numeric: tabular-nums; }
th, td { padding: .35rem 1.25rem .35rem 0; border-bottom: 1px solid var(--line); text-align: left; vertical-align: top; white-space: pre-wrap; }
td { overflow-wrap: break-word; max-width: 26rem; } th, small, .dim { color: var(--dim); font-weight: 500; }
pre { background: var(--soft); padding: .75rem 1rem; border-radius: 6px; overflow-x: auto; }
.verdict { font-size: 1.15rem; padding: .75rem 1rem; border-left: 4px solid #c2570c; background: var(--soft); }
.verdict.good { border-color: #16a34a; }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(22rem, 1fr)); gap: 1rem; }
figure { margin: 0; } svg { border-radius: 6px; } img { height: 96px; border-radius: 4px; }
)";

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : repair_utf8(text))
    safe += std::string_view("<>&\"'").find(c) == std::string_view::npos
                ? std::string(1, c)
                : fmt::format("&#{};", int{c});
  return safe;
}

std::string shown(const Json& value) {
  if (value.is_number_float()) return fmt::format("{:.4f}", value.get<double>());
  const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
  const std::string start = fmt::format("{:.600}", text);
  return escaped(start) + (start.size() < text.size() ? "…" : "");
}

std::string table(const Line& head, const std::vector<Line>& rows) {
  std::string html = fmt::format("<table><tr><th>{}</tr>\n", fmt::join(head, "<th>"));
  for (const Line& row : rows) html += fmt::format("<tr><td>{}</tr>\n", fmt::join(row, "<td>"));
  return html + "</table>\n";
}

std::string score_section(const Json& test) {
  if (test.is_null())
    return "<p class=verdict>The time ran out before the test split was scored.</p>\n";
  const std::string metric = test["metric"];
  Line head{""}, ours{"<b>This model</b>"}, theirs{"Baseline: " + shown(test["baseline_is"])};
  for (const auto& entry : test["score"].items()) {
    head.push_back(entry.key());
    ours.push_back(shown(entry.value()));
    theirs.push_back(shown(test["baseline"][entry.key()]));
  }
  return fmt::format(
      "<p class='verdict {}'>The model <b>{} its baseline</b>, with a test {} of {} against "
      "{}.</p>\n"
      "<h2>Score on the test split</h2>\n<p>These {} rows had no part in training or in choosing "
      "the model.</p>\n{}",
      test["beats_baseline"] ? "good" : "", test["beats_baseline"] ? "beats" : "does not beat",
      metric == "f1" ? "F1" : metric, shown(test["score"][metric]), shown(test["baseline"][metric]),
      shown(test["rows"]), table(head, {ours, theirs}));
}

std::string replies_section(const Json& replies) {
  if (replies.is_null()) return "";
  const bool has_base = replies.contains("base_cut");
  std::vector<Line> metrics, worst;
  for (const auto& [name, metric] : replies["metrics"].items()) {
    Line& row = metrics.emplace_back(Line{escaped(name), describe_estimate(metric)});
    for (const char* key : {"base", "gain"}) {
      if (metric.contains(key)) row.push_back(describe_estimate(metric[key]));
    }
  }
  for (const Json& answer : replies["worst"]) {
    Line scores;
    for (const auto& [name, score] : answer["scores"].items()) {
      if (!score.is_null()) scores.push_back(escaped(name) + " " + shown(score));
    }
    worst.push_back(
        {fmt::to_string(fmt::join(scores, "\n")),
         fmt::format("{}\n<small>{}</small>", shown(answer["input"]), shown(answer["place"])),
         shown(answer["expected"]), shown(answer["answered"])});
    if (has_base) worst.back().push_back(shown(answer["base_answered"]));
  }
  Line head{"Scores", "Input", "Expected", "Answered"};
  if (has_base) head.emplace_back("The base answered");
  return fmt::format(
      "<h2>Its replies</h2>\n<p>The model answered {} test rows{}. Each score has its 95% "
      "confidence interval; a gain whose interval includes 0 may be chance.</p>\n{}"
      "<h2>Worst answers</h2>\n{}",
      shown(replies["rows"]),
      replies["cut"] > 0 ? fmt::format(", and ran too long in {}", shown(replies["cut"])) : "",
      table(has_base ? Line{"", "This model", "The base", "Gain"} : Line{"", "This model"},
            metrics),
      worst.empty() ? "<p>Every reply has the full score.</p>\n" : table(head, worst));
}

std::string confusion_section(const Json& matrix) {
  if (matrix.is_null() || matrix["labels"].size() > kMostLabelsInMatrix) return "";
  Line head{"True \\ answered"};
  std::vector<Line> rows;
  for (const Json& label : matrix["labels"]) {
    head.push_back(shown(label));
    Line row{shown(label)};
    for (const Json& count : matrix["counts"][rows.size()])
      row.push_back(count == 0 ? "<span class=dim>·</span>" : shown(count));
    rows.push_back(std::move(row));
  }
  return table(head, rows);
}

std::string search_section(const Json& record, std::span<const Json> metrics) {
  std::vector<Curve> curves;
  std::vector<Line> rows;
  for (const Json& trial : record["trials"]) {
    const size_t number = rows.size() + 1;
    Curve& curve = curves.emplace_back(Curve{std::to_string(number)});
    Line settings, scores;
    for (const auto& setting : trial["settings"].items())
      settings.push_back(setting.key() + "=" + shown(setting.value()));
    for (const Json& score : trial["evaluations"]) {
      curve.points.push_back({score["step"], score["loss"]});
      const bool is_best =
          record["best"]["trial"] == number && record["best"]["validation"] == score;
      scores.push_back(fmt::format("{}step {}: loss {}{}{}", is_best ? "<b>" : "",
                                   shown(score["step"]), shown(score["loss"]),
                                   score.contains("f1") ? ", F1 " + shown(score["f1"]) : "",
                                   is_best ? " (chosen)</b>" : ""));
    }
    if (trial.contains("failure")) scores.push_back(shown(trial["failure"]));
    rows.push_back({curve.name, fmt::to_string(fmt::join(settings, "\n")),
                    scores.empty() ? "not reached" : fmt::to_string(fmt::join(scores, "\n"))});
  }
  return fmt::format(
      "<h2>Training curves</h2>\n<div class=plots><figure>{}<figcaption class=dim>The chosen "
      "run</figcaption></figure>\n"
      "<figure>{}<figcaption class=dim>Each trial's validation loss</figcaption></figure></div>\n"
      "<h2>The search</h2>\n<p>After each round, the better half of the trials went on.</p>\n{}",
      loss_plot(metrics), line_plot(curves),
      table({"Trial", "Settings", "On the validation split"}, rows));
}

// Browsers tell an image's type from its bytes.
std::string picture(const fs::path& file) {
  std::error_code gone;
  if (fs::file_size(file, gone) > kLargestImage) return "";
  return fmt::format("<img alt='' src='data:image/png;base64,{}'>", to_base64(read_file(file)));
}

std::string mistakes_section(const Json& record) {
  if (record["test"].is_null()) return "";
  const Json& mistakes = record["test"]["mistakes"];
  if (mistakes.empty())
    return "<h2>Worst mistakes</h2>\n<p>There are none in the test split.</p>\n";
  const std::string task = record["check"]["task"];
  Line head{"Loss", "Input"};
  if (task != "text") head.emplace_back("Expected");
  if (mistakes[0].contains("answered")) head.emplace_back("Answered");
  std::vector<Line> rows;
  for (const Json& mistake : mistakes) {
    const std::string input = task == "image-classification"
                                  ? picture(mistake["input"].get<std::string>())
                                  : shown(mistake["input"]);
    rows.push_back({shown(mistake["loss"]),
                    fmt::format("{}\n<small>{}</small>", input, shown(mistake["place"])),
                    shown(mistake["expected"]), shown(mistake.value("answered", Json()))});
    rows.back().resize(head.size());
  }
  return "<h2>Worst mistakes</h2>\n<p>The test rows with the highest loss. Often it is the row "
         "that is wrong.</p>\n" +
         table(head, rows);
}

std::string data_section(const Json& record) {
  const Json &check = record["check"], &lengths = check["lengths"], &splits = record["splits"];
  std::string html = fmt::format(
      "<h2>Data check</h2>\n<p>{} usable rows: {} to train on, {} for validation and {} to test. "
      "They have from {} to {} {}, "
      "with a median of {}.</p>\n<ul>\n",
      shown(check["rows"]), shown(splits["train"]), shown(splits["validation"]),
      shown(splits["test"]), shown(lengths["least"]), shown(lengths["most"]),
      shown(lengths["unit"]), shown(lengths["median"]));
  if (check["findings"].empty()) html += "<li>No row is unreadable, repeated or in two splits.\n";
  for (const Json& finding : check["findings"]) {
    html += "<li>" + shown(finding["message"]);
    for (const Json& place : finding["places"])
      html += fmt::format("<br><small>{}</small>\n", shown(place));
  }
  for (const Json& warning : record["warnings"]) html += fmt::format("<li>{}\n", shown(warning));
  std::vector<Line> labels;
  for (const Json& each : check["labels"])
    labels.push_back({shown(each["label"]), shown(each["count"])});
  return html + "</ul>\n" + (labels.empty() ? "" : table({"Label", "Count"}, labels));
}

std::string commands_section(const Json& record, const fs::path& folder) {
  const bool generates = record["check"]["labels"].empty();
  const CommandLine use = generates ? CommandLine{"generate", folder, "--prompt", "TEXT"}
                                    : CommandLine{"predict", folder, "INPUT"};
  return fmt::format("<h2>Use it, or train it again</h2>\n<pre>{}\n{}</pre>\n",
                     escaped(shell_line(use)),
                     escaped(shell_line({"train", folder / "recipe.yaml", "output_dir=again"})));
}

}  // namespace

std::string html_report(const Json& record, std::span<const Json> metrics, const fs::path& folder) {
  const Json& test = record["test"];
  return fmt::format(
      "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport "
      "content='width=device-width'>\n"
      "<title>{0}</title><style>{1}</style>\n<h1>{0}</h1>\n<p class=dim>{2} · {3} · from {4} · "
      "{5}{6}</p>\n{7}",
      escaped(folder.filename().string()), kStyle, shown(record["check"]["task"]),
      shown(record["data"]), shown(record["model"]), format_duration(record["seconds"]),
      record["interrupted"] ? ", interrupted" : "",
      score_section(test) + replies_section(test.contains("replies") ? test["replies"] : Json()) +
          confusion_section(test.contains("confusion_matrix") ? test["confusion_matrix"] : Json()) +
          search_section(record, metrics) + mistakes_section(record) + data_section(record) +
          commands_section(record, folder));
}

}  // namespace proa
