#include "train/reply_metrics.h"

#include <nlohmann/json.hpp>
#include <numeric>

#include "core/log.h"
#include "core/random.h"
#include "score/predictions.h"

namespace proa {
namespace {

constexpr int64_t kPromptsAtOnce = 4096;
constexpr size_t kWorstPrinted = 3;

}  // namespace

ReplyMetrics::ReplyMetrics(const Recipe& recipe, Generator& generator, const Dataset& prompts,
                           const ProcessGroup& group)
    : recipe_(recipe), generator_(generator), prompts_(prompts), group_(group) {
  for (const std::string& name : recipe.metrics) {
    Scorer scorer = make_scorer(name, scorer_settings(recipe, generator.chat()));
    if (std::ranges::count(scorers_, scorer.name, &Scorer::name) > 0)
      throw InputError("metrics has {} twice; give each its own name or path", scorer.name);
    scorers_.push_back(std::move(scorer));
  }
  for (int64_t row = 0; row < prompts.size(); ++row) {
    for (const Example& prompt : prompts.examples_of({&row, 1})) {
      const Json facts = Json::parse(prompt.facts);
      for (const Scorer& scorer : scorers_) check_row(scorer, facts, prompt.place);
    }
  }
}

// Only the first rank scores, since a service need not give two ranks the same answer.
std::vector<Json> ReplyMetrics::scored(std::span<const Reply> replies) const {
  std::vector<Json> lines;
  std::string failure;
  try {
    std::vector<Scores> scores;
    if (group_.leads()) {
      for (const Scorer& scorer : scorers_) scores.push_back(run_scorer(scorer, replies));
      lines = predictions_of(replies, scorers_, scores);
    }
  } catch (const Error& error) {
    failure = error.what();
  }
  if (failure = group_.share(failure)[0]; !failure.empty()) throw StepError("{}", failure);
  if (group_.size() == 1) return lines;
  return Json::parse(group_.share(to_json_line(lines))[0]).get<std::vector<Json>>();
}

std::optional<std::vector<Json>> ReplyMetrics::predict(int64_t first, int64_t end,
                                                       const std::function<bool()>& should_stop) {
  std::vector<int64_t> rows(end - first);
  std::iota(rows.begin(), rows.end(), first);
  Sampling sampling = sampling_of(recipe_);
  if (!recipe_.do_sample) sampling.temperature = 0;
  const std::optional<std::vector<Reply>> replies = generator_.answer(
      prompts_.examples_of(rows), 1, sampling, random_bits(recipe_.seed, first), [&](double done) {
        show_status(fmt::format("answering: {:.0f}%",
                                100 * (first + done * rows.size()) / prompts_.size()));
        return should_stop && should_stop();
      });
  show_status("");
  if (!replies) return std::nullopt;
  return scored(*replies);
}

std::optional<std::vector<Json>> ReplyMetrics::predict_all(
    const std::function<bool()>& should_stop) {
  std::vector<Json> all;
  for (int64_t first = 0; first < prompts_.size(); first += kPromptsAtOnce) {
    auto some = predict(first, std::min(first + kPromptsAtOnce, prompts_.size()), should_stop);
    if (!some) return std::nullopt;
    std::ranges::move(*some, std::back_inserter(all));
  }
  return all;
}

bool ReplyMetrics::add_to(Score& score, const std::function<bool()>& should_stop) {
  const std::optional<std::vector<Json>> predictions = predict_all(should_stop);
  if (predictions) add_reply_summary(*predictions, score);
  return predictions.has_value();
}

void add_reply_summary(std::span<const Json> predictions, Score& score) {
  Json summary = summarize_predictions(predictions);
  for (const auto& [name, metric] : summary["metrics"].items())
    score.metrics.emplace_back(name, metric["mean"]);
  score.table += (score.table.empty() ? "" : "\n") + describe_predictions(summary, kWorstPrinted);
  Json reports = score.reports ? *score.reports : Json::object();
  reports["replies"] = std::move(summary);
  score.reports = std::make_shared<const Json>(std::move(reports));
}

}  // namespace proa
