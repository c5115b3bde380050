#include "apps/auto/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>

#include "core/strings.h"
#include "score/predictions.h"
#include "train/label_metrics.h"

namespace proa {
namespace {

constexpr size_t kMistakesShown = 12;

using Labels = std::vector<std::string>;
using Counts = std::map<std::string, int64_t>;

const std::string& commonest(const Counts& counts) {
  return std::ranges::max_element(counts, {}, [](const auto& each) { return each.second; })->first;
}

// Answers with the commonest label of the training rows: for a word, with that word's if it has
// one.
class Commonest {
 public:
  explicit Commonest(const DataRows& rows) {
    for (const DataRow* row : rows) {
      for (size_t i = 0; i < row->labels.size(); ++i) {
        ++overall_[row->labels[i]];
        if (!row->words.empty()) ++by_word_[row->words[i]][row->labels[i]];
      }
    }
  }

  Labels answers(const DataRow& row) const {
    Labels labels(row.labels.size(), commonest(overall_));
    for (size_t i = 0; i < row.words.size(); ++i) {
      if (by_word_.contains(row.words[i])) labels[i] = commonest(by_word_.at(row.words[i]));
    }
    return labels;
  }

 private:
  Counts overall_;
  std::map<std::string, Counts> by_word_;
};

LabelMetrics tally_of(const std::vector<std::pair<Labels, Labels>>& rows, bool are_tags) {
  std::map<std::string, int32_t> ids;
  for (const auto& [truth, answers] : rows) {
    for (const Labels* side : {&truth, &answers}) {
      for (const std::string& label : *side) ids[label] = 0;
    }
  }
  Labels labels;
  for (auto& [label, id] : ids) {
    id = static_cast<int32_t>(labels.size());
    labels.push_back(label);
  }
  const auto ids_of = [&](const Labels& names) {
    std::vector<float> found(names.size());
    std::ranges::transform(names, found.begin(),
                           [&](const std::string& name) { return ids[name]; });
    return found;
  };
  LabelMetrics tally({.names = labels}, are_tags);
  for (const auto& [truth, answers] : rows) tally.add(ids_of(truth), ids_of(answers));
  return tally;
}

Json metrics_of(const LabelMetrics& tally) {
  Json metrics;
  for (const auto& [name, value] : tally.all()) metrics[std::string(name)] = value;
  return metrics;
}

Json judge_labels(DataKind kind, const DataSplits& splits, std::span<const Json> scored) {
  const bool are_tags = kind == DataKind::entities;
  const Commonest baseline(splits.train);
  std::vector<std::pair<Labels, Labels>> ours, theirs;
  for (const Json& line : scored) {
    const DataRow& row = splits.test_row_at(line.at("place"));
    ours.emplace_back(line.at("labels"), line.at("answers"));
    theirs.emplace_back(row.labels, baseline.answers(row));
  }
  const LabelMetrics tally = tally_of(ours, are_tags);
  return {{"metric", "f1"},
          {"score", metrics_of(tally)},
          {"baseline", metrics_of(tally_of(theirs, are_tags))},
          {"baseline_is", are_tags ? "each word's commonest tag" : "the commonest label"},
          {"confusion_matrix", tally.confusion_matrix()}};
}

Json judge_pairs(std::span<const Json> scored) {
  double loss = 0, accuracy = 0;
  for (const Json& line : scored) {
    loss += line.at("loss").get<double>();
    accuracy += line.at("rewards/accuracies").get<double>();
  }
  // A model that is its own reference has no margin.
  return {{"metric", "loss"},
          {"score", {{"loss", loss / scored.size()}, {"accuracy", accuracy / scored.size()}}},
          {"baseline", {{"loss", std::numbers::ln2}, {"accuracy", 0.5}}},
          {"baseline_is", "the untuned model, which can only guess"}};
}

Json mean_over_tokens(std::span<const Json> lines) {
  double total = 0, tokens = 0;
  for (const Json& line : lines) {
    total += line.at("loss").get<double>() * line.at("trained_tokens").get<double>();
    tokens += line.at("trained_tokens").get<double>();
  }
  return {{"loss", total / tokens}, {"perplexity", std::exp(total / tokens)}};
}

// "Ada/B-PER Lovelace/I-PER", for the words at which the two differ.
std::string tags_that_differ(const DataRow& row, const Labels& tags, const Labels& others) {
  Labels shown;
  for (size_t i = 0; i < tags.size(); ++i) {
    if (tags[i] != others[i]) shown.push_back(row.words[i] + "/" + tags[i]);
  }
  return fmt::to_string(fmt::join(shown, " "));
}

Json mistakes_in(DataKind kind, const DataSplits& splits, std::span<const Json> scored) {
  std::vector<Json> worst;
  std::ranges::copy_if(scored, std::back_inserter(worst), [&](const Json& line) {
    if (kind == DataKind::preferences) return line.at("rewards/accuracies") == 0;
    return !has_labels(kind) || line.at("labels") != line.at("answers");
  });
  std::ranges::stable_sort(worst, std::greater(),
                           [](const Json& line) { return line.at("loss").get<double>(); });
  worst.resize(std::min(worst.size(), kMistakesShown));
  Json mistakes = Json::array();
  for (const Json& line : worst) {
    const DataRow& row = splits.test_row_at(line.at("place"));
    Json& mistake = mistakes.emplace_back(Json{{"place", row.place},
                                               {"loss", line["loss"]},
                                               {"input", row.input},
                                               {"expected", row.answer}});
    if (kind == DataKind::entities) {
      mistake["expected"] = tags_that_differ(row, line["labels"], line["answers"]);
      mistake["answered"] = tags_that_differ(row, line["answers"], line["labels"]);
    } else if (has_labels(kind)) {
      mistake["answered"] = line["answers"][0];
    }
  }
  return mistakes;
}

}  // namespace

Json summarize_test(DataKind kind, const DataSplits& splits, std::span<const Json> scored,
                    std::span<const Json> untuned) {
  const bool predicts_tokens = kind == DataKind::chat || kind == DataKind::text;
  if (predicts_tokens) scored = scored.first(std::min(scored.size(), untuned.size()));
  if (scored.empty()) return nullptr;
  Json verdict = has_labels(kind) ? judge_labels(kind, splits, scored)
                 : predicts_tokens
                     ? Json{{"metric", "loss"},
                            {"score", mean_over_tokens(scored)},
                            {"baseline", mean_over_tokens(untuned.first(scored.size()))},
                            {"baseline_is", "the untuned model"}}
                     : judge_pairs(scored);
  const std::string metric = verdict["metric"];
  const double gain =
      verdict["score"][metric].get<double>() - verdict["baseline"][metric].get<double>();
  verdict["beats_baseline"] = metric == "loss" ? gain < 0 : gain > 0;
  verdict["rows"] = scored.size();
  verdict["mistakes"] = mistakes_in(kind, splits, scored);
  return verdict;
}

std::string describe_test(const Json& verdict) {
  const auto metrics = [&](const Json& score) {
    Labels shown;
    for (const char* name : {"accuracy", "f1", "loss", "perplexity"}) {
      if (score.contains(name))
        shown.push_back(fmt::format("{} {:.4f}", name, score[name].get<double>()));
    }
    return fmt::to_string(fmt::join(shown, ", "));
  };
  return fmt::format(
      "test      {}, over {} rows\nbaseline  {}, from {}{}", metrics(verdict["score"]),
      verdict["rows"].get<int64_t>(), metrics(verdict["baseline"]),
      verdict["baseline_is"].get<std::string>(),
      verdict.contains("replies") ? "\n" + describe_predictions(verdict["replies"], 0) : "");
}

}  // namespace proa
