#include "infer/sampler.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/error.h"

namespace proa {
namespace {

struct Candidate {
  double score;
  int32_t id;
};

bool is_better(const Candidate& a, const Candidate& b) {
  return a.score != b.score ? a.score > b.score : a.id < b.id;
}

// How many of the first candidates it takes for their scores to pass `amount`.
size_t count_to_reach(std::span<const Candidate> candidates, double amount) {
  size_t count = 0;
  for (double total = 0; count < candidates.size() && total <= amount;)
    total += candidates[count++].score;
  return count;
}

double total_score(std::span<const Candidate> candidates) {
  return std::accumulate(candidates.begin(), candidates.end(), 0.0,
                         [](double total, const Candidate& next) { return total + next.score; });
}

}  // namespace

void check(const Sampling& sampling) {
  const auto require = [](bool valid, std::string_view name, double value, std::string_view range) {
    if (!valid || !std::isfinite(value))
      throw InputError("{} is {}; expected {}", name, value, range);
  };
  require(sampling.temperature >= 0, "the temperature", sampling.temperature, "0 or more");
  require(sampling.top_k >= 0, "top-k", static_cast<double>(sampling.top_k), "0 or more");
  require(sampling.top_p > 0 && sampling.top_p <= 1, "top-p", sampling.top_p,
          "above 0 and at most 1");
  require(sampling.repetition_penalty > 0, "the repetition penalty", sampling.repetition_penalty,
          "above 0");
}

int32_t sample(std::span<const float> logits, std::span<const int32_t> history,
               const Sampling& sampling, double chance) {
  std::vector<Candidate> candidates(logits.size());
  for (int32_t id = 0; id < logits.size(); ++id) {
    if (!std::isfinite(logits[id]))
      throw Error("the model's output is not finite; its weights are damaged");
    candidates[id] = {logits[id], id};
  }
  for (const int32_t id : history) {
    const double penalty = sampling.repetition_penalty;
    // An infinite best score would turn the softmax into NaN.
    candidates[id].score =
        std::clamp(logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty, -DBL_MAX, DBL_MAX);
  }
  const Candidate best = *std::ranges::min_element(candidates, is_better);
  if (sampling.temperature == 0) return best.id;

  if (sampling.top_k > 0 && sampling.top_k < candidates.size()) {
    std::ranges::partial_sort(candidates, candidates.begin() + sampling.top_k, is_better);
    candidates.resize(sampling.top_k);
  }
  for (Candidate& candidate : candidates) {
    candidate.score = std::exp((candidate.score - best.score) / sampling.temperature);
  }
  if (sampling.top_p < 1) {
    std::ranges::sort(candidates, is_better);
    candidates.resize(count_to_reach(candidates, sampling.top_p * total_score(candidates)));
  }
  return candidates[count_to_reach(candidates, chance * total_score(candidates)) - 1].id;
}

}  // namespace proa
