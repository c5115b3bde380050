#include "api/prediction.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

namespace proa {

std::vector<ScoredLabel> likeliest_labels(const LabelSet& labels, std::span<const float> logits,
                                          int64_t count) {
  const double top = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - top);
  const auto score_of = [&](double logit) {
    if (labels.problem == ProblemType::regression) return logit;
    return labels.problem == ProblemType::multi_label ? 1 / (1 + std::exp(-logit))
                                                      : std::exp(logit - top) / total;
  };
  std::vector<size_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::stable_sort(ids, std::greater(), [&](size_t id) { return logits[id]; });
  std::vector<ScoredLabel> best(std::min<size_t>(count, ids.size()));
  for (size_t i = 0; i < best.size(); ++i)
    best[i] = {labels.names[ids[i]], score_of(logits[ids[i]])};
  return best;
}

Json to_json(const Prediction& prediction, Task task) {
  Json result = Json::object();
  if (task == Task::speech_recognition) {
    result["text"] = prediction.transcript;
  } else if (task == Task::embedding) {
    result["embedding"] = prediction.embedding;
  } else if (task == Task::token_classification) {
    Json& entities = result["entities"] = Json::array();
    for (const auto& [label, score, text, start, end] : prediction.entities) {
      entities.push_back(
          {{"label", label}, {"score", score}, {"text", text}, {"start", start}, {"end", end}});
    }
  } else if (prediction.reward) {
    result["score"] = *prediction.reward;
  } else {
    result["label"] = prediction.labels.front().label;
    result["score"] = prediction.labels.front().score;
    for (const auto& [label, score] : prediction.labels)
      result["labels"].push_back({{"label", label}, {"score", score}});
  }
  if (prediction.is_truncated) result["truncated"] = true;
  return result;
}

}  // namespace proa
