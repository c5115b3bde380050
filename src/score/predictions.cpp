#include "score/predictions.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/unicode.h"

namespace proa {
namespace {

constexpr size_t kWorstKept = 12;
constexpr size_t kEndBytes = 70;  // Of each end of a long text, on a terminal.

Json label_of(const Json& row) {
  const Json reference = row.value("reference", Json());
  const Json message = row.value("reference_message", Json());
  return reference.is_string() && reference.get<std::string>().empty() &&
                 message.contains("tool_calls")
             ? Json(to_json_line(message["tool_calls"]))
             : reference;
}

// A conversation's last message.
std::string question_of(const Json& prompt) {
  const Json content = prompt.is_array() ? prompt.back().value("content", Json()) : prompt;
  std::string text = content.is_string() ? content.get<std::string>() : "";
  for (const Json& part : content.is_array() ? content : Json::array())
    text += part.value("text", "");
  return text;
}

Json json_of(const Estimate& estimate) {
  const auto bound = [](double value) { return std::isfinite(value) ? Json(value) : Json(); };
  return {{"mean", estimate.mean},
          {"low", bound(estimate.low)},
          {"high", bound(estimate.high)},
          {"rows", estimate.rows}};
}

Scores scores_named(const std::string& name, std::span<const Json* const> replies) {
  Scores scores;
  for (const Json* reply : replies) {
    const Json& score = reply->at("scores").at(name);
    scores.push_back(score.is_null() ? std::nullopt : std::optional(score.get<double>()));
  }
  return scores;
}

int64_t count_cut(std::span<const Json* const> replies) {
  return std::ranges::count_if(
      replies, [](const Json* reply) { return reply->at("finish_reason") == "length"; });
}

// A reply whose scores are all 1 has no fault to show.
Json worst_of(std::span<const Json> lines) {
  std::vector<std::pair<double, const Json*>> ranked;
  for (const Json& line : lines) {
    std::vector<double> scores;
    for (const Json& score : line["scores"]) {
      if (!score.is_null()) scores.push_back(score);
    }
    if (std::ranges::count(scores, 1) < std::ssize(scores))
      ranked.emplace_back(std::reduce(scores.begin(), scores.end()) / scores.size(), &line);
  }
  std::ranges::sort(ranked);
  Json worst = Json::array();
  for (const auto& [mean, line] : std::span(ranked).first(std::min(ranked.size(), kWorstKept))) {
    Json& answer = worst.emplace_back(Json{{"place", line->at("place")},
                                           {"input", question_of(line->at("prompt"))},
                                           {"expected", line->at("label")},
                                           {"answered", line->at("predict")},
                                           {"scores", line->at("scores")}});
    if (line->contains("base")) answer["base_answered"] = line->at("base")["predict"];
  }
  return worst;
}

// On one line. An answer often comes last, so a long text loses its middle.
std::string abridged(const Json& value) {
  std::string text = value;
  if (text.size() > 2 * kEndBytes + 3) {
    size_t cut = kEndBytes, rest = text.size() - kEndBytes;
    while (is_continuation(text[cut])) --cut;
    while (is_continuation(text[rest])) --rest;
    text.replace(cut, rest - cut, " … ");
  }
  return to_json_line(text);
}

}  // namespace

std::vector<Json> predictions_of(std::span<const Reply> replies, std::span<const Scorer> scorers,
                                 std::span<const Scores> scores) {
  std::vector<Json> lines;
  for (size_t i = 0; i < replies.size(); ++i) {
    const Reply& reply = replies[i];
    Json own = Json::object();
    for (size_t j = 0; j < scorers.size(); ++j) {
      const std::optional<double>& score = scores[j][i];
      own[scorers[j].name] = score ? Json(*score) : Json();
    }
    lines.push_back({{"place", reply.place},
                     {"prompt", reply.row->at("prompt")},
                     {"label", label_of(*reply.row)},
                     {"predict", repair_utf8(reply.text)},
                     {"finish_reason", reply.is_finished ? "stop" : "length"},
                     {"scores", std::move(own)}});
  }
  return lines;
}

void add_base_predictions(std::span<Json> lines, std::span<const Json> base) {
  for (size_t i = 0; i < lines.size(); ++i) {
    for (const char* key : {"predict", "finish_reason", "scores"})
      lines[i]["base"][key] = base[i].at(key);
  }
}

Json summarize_predictions(std::span<const Json> lines) {
  std::vector<const Json*> own, base;
  for (const Json& line : lines) {
    own.push_back(&line);
    if (line.contains("base")) base.push_back(&line["base"]);
  }
  Json metrics = Json::object();
  for (const auto& [name, first] : lines.front()["scores"].items()) {
    const Scores ours = scores_named(name, own), theirs = scores_named(name, base);
    if (const auto mean = estimate_mean(ours)) metrics[name] = json_of(*mean);
    const auto mean_of_base = estimate_mean(theirs), gain = estimate_difference(ours, theirs);
    if (!mean_of_base || !gain) continue;
    metrics[name].update({{"base", json_of(*mean_of_base)}, {"gain", json_of(*gain)}});
  }
  Json summary{{"rows", lines.size()}, {"cut", count_cut(own)}};
  if (!base.empty()) summary["base_cut"] = count_cut(base);
  summary.update({{"metrics", std::move(metrics)}, {"worst", worst_of(lines)}});
  return summary;
}

std::string describe_estimate(const Json& estimate) {
  std::string mean = fmt::format("{:.4f}", estimate["mean"].get<double>());
  if (estimate["low"].is_null()) return mean;
  return fmt::format("{} ({:.4f} to {:.4f})", mean, estimate["low"].get<double>(),
                     estimate["high"].get<double>());
}

std::string describe_predictions(const Json& summary, size_t worst) {
  const bool has_base = summary.contains("base_cut");
  size_t width = 0;
  for (const auto& [name, metric] : summary["metrics"].items())
    width = std::max(width, name.size());
  std::string text = fmt::format("replies to {} rows{}", summary["rows"].dump(),
                                 width > 0 ? ", with 95% confidence intervals" : "");
  if (has_base) text += fmt::format("\n{:{}}  {:<29}{:<29}gain", "", width, "this model", "base");
  for (const auto& [name, metric] : summary["metrics"].items()) {
    text += fmt::format("\n{:<{}}  {:<{}}", name, width, describe_estimate(metric),
                        metric.contains("base") ? 29 : 1);
    if (metric.contains("base")) {
      text += fmt::format("{:<29}{}", describe_estimate(metric["base"]),
                          describe_estimate(metric["gain"]));
    }
  }
  if (summary["cut"] > 0 || summary.value("base_cut", 0) > 0) {
    text += fmt::format(
        "\nmax_completion_length cut {} replies short{}", summary["cut"].dump(),
        has_base ? fmt::format(", and {} of the base's", summary["base_cut"].dump()) : "");
  }
  for (size_t i = 0; i < std::min(worst, summary["worst"].size()); ++i) {
    const Json& answer = summary["worst"][i];
    text += fmt::format("{}\n  {}", i == 0 ? "\nthe worst answers" : "",
                        answer["place"].get<std::string>());
    for (const char* key : {"input", "expected", "answered"}) {
      if (answer[key].is_string())
        text += fmt::format("\n    {:<10}{}", key, abridged(answer[key]));
    }
  }
  return text;
}

}  // namespace proa
