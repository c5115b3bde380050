#include "generate/sampler.h"

#include <algorithm>
#include <array>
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

// Folds with several totals side by side, which the compiler makes a vector of.
template <class Fold>
std::array<float, 8> fold_lanes(std::span<const float> values, float start, const Fold& fold) {
  std::array<float, 8> totals{};
  totals.fill(start);
  const size_t whole = values.size() / totals.size() * totals.size();
  for (size_t at = 0; at < whole; at += totals.size()) {
#pragma GCC unroll 8
    for (size_t i = 0; i < totals.size(); ++i) totals[i] = fold(totals[i], values[at + i]);
  }
  for (const float value : values.subspan(whole)) totals[0] = fold(totals[0], value);
  return totals;
}

float top_of(std::span<const float> logits) {
  return std::ranges::max(
      fold_lanes(logits, -INFINITY, [](float a, float b) { return a > b ? a : b; }));
}

std::vector<Candidate> best_candidates(std::span<const float> logits, int64_t count) {
  std::vector<Candidate> heap;
  for (int32_t id = 0; id < logits.size(); ++id) {
    const bool is_full = std::ssize(heap) == count;
    if (logits[id] <= (is_full ? heap[0].score : -INFINITY)) continue;
    if (is_full) {
      std::ranges::pop_heap(heap, is_better);
      heap.pop_back();
    }
    heap.push_back({logits[id], id});
    if (count < logits.size()) std::ranges::push_heap(heap, is_better);
  }
  return heap;
}

// Draws from all the tokens, in the order of their ids. Only the chosen block is read twice.
int32_t sample_from_all(std::span<const float> logits, float top, double temperature,
                        double chance) {
  constexpr size_t kBlock = 256;
  const auto scale = static_cast<float>(std::min<double>(1 / temperature, FLT_MAX));
  const auto weight = [&](size_t id) -> double { return std::exp((logits[id] - top) * scale); };
  std::vector<double> before{0};  // The weight before each block.
  for (size_t first = 0; first < logits.size(); first += kBlock) {
    double total = before.back();
    for (size_t id = first; id < std::min(first + kBlock, logits.size()); ++id) total += weight(id);
    before.push_back(total);
  }
  const double amount = std::min(chance * before.back(), std::nextafter(before.back(), 0.0));
  const auto block =
      static_cast<size_t>(std::ranges::upper_bound(before, amount) - before.begin() - 1);
  size_t id = block * kBlock;
  for (double total = before[block] + weight(id); total <= amount;) total += weight(++id);
  return static_cast<int32_t>(id);
}

bool counts_tokens(const Sampling& sampling) {
  return sampling.repetition_penalty != 1 || sampling.presence_penalty != 0 ||
         sampling.frequency_penalty != 0;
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
  require(sampling.min_p >= 0 && sampling.min_p <= 1, "min-p", sampling.min_p, "0 to 1");
  require(std::abs(sampling.presence_penalty) <= 2, "the presence penalty",
          sampling.presence_penalty, "-2 to 2");
  require(std::abs(sampling.frequency_penalty) <= 2, "the frequency penalty",
          sampling.frequency_penalty, "-2 to 2");
  for (const auto& [id, bias] : sampling.logit_bias)
    require(std::abs(bias) <= 100, "a logit bias", bias, "-100 to 100");
}

void check_logits(std::span<const float> logits) {
  // Only a finite number times 0 is 0.
  for (const float zero : fold_lanes(logits, 0, [](float sum, float x) { return sum + x * 0; })) {
    if (zero != 0) refuse_logits();
  }
}

void refuse_logits() {
  throw Error("the model's output is not finite; its weights are damaged");
}

bool changes_logits(const Sampling& sampling) {
  return counts_tokens(sampling) || !sampling.logit_bias.empty();
}

void penalize(std::span<float> logits, std::span<const int32_t> history, size_t replied,
              const Sampling& sampling) {
  const double factor = sampling.repetition_penalty;
  if (counts_tokens(sampling)) {
    std::map<int32_t, int> in_reply;
    for (size_t i = 0; i < history.size(); ++i)
      in_reply[history[i]] += i + replied >= history.size() ? 1 : 0;
    for (const auto& [id, count] : in_reply) {
      double logit = logits[id] < 0 ? logits[id] * factor : logits[id] / factor;
      if (count > 0) logit -= sampling.presence_penalty + count * sampling.frequency_penalty;
      // An infinite best score would turn the softmax into NaN.
      logits[id] = static_cast<float>(std::clamp<double>(logit, -FLT_MAX, FLT_MAX));
    }
  }
  for (const auto& [id, bias] : sampling.logit_bias) logits[id] += static_cast<float>(bias);
}

int32_t sample(std::span<const float> logits, const Sampling& sampling, double chance) {
  const float top = top_of(logits);
  if (top == -INFINITY) throw Error("no token of the model can continue the required format");
  if (sampling.temperature == 0)
    return static_cast<int32_t>(std::ranges::find(logits, top) - logits.begin());
  if (sampling.top_k == 0 && sampling.top_p == 1 && sampling.min_p == 0)
    return sample_from_all(logits, top, sampling.temperature, chance);

  std::vector<Candidate> candidates =
      best_candidates(logits, sampling.top_k > 0 ? sampling.top_k : std::ssize(logits));
  for (Candidate& candidate : candidates)
    candidate.score = std::exp((candidate.score - top) / sampling.temperature);
  const double total = total_score(candidates);
  // Together the least of them lie outside the nucleus, and need no sorting.
  const double least = std::max(
      (1 - sampling.top_p) * total / static_cast<double>(candidates.size()), sampling.min_p);
  std::erase_if(candidates,
                [=](const Candidate& each) { return each.score < std::min(least, 1.0); });
  std::ranges::sort(candidates, is_better);
  candidates.resize(count_to_reach(candidates, sampling.top_p * total));
  return candidates[count_to_reach(candidates, chance * total_score(candidates)) - 1].id;
}

float log_sum_exp(std::span<const float> logits) {
  const float top = top_of(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - top);
  return top + static_cast<float>(std::log(total));
}

std::vector<Likelihood> likeliest(std::span<const float> logits, float log_sum, int64_t count) {
  std::vector<Likelihood> best;
  if (count == 0) return best;
  std::vector<Candidate> candidates = best_candidates(logits, count);
  std::ranges::sort(candidates, is_better);
  best.reserve(candidates.size());
  for (const auto& [score, id] : candidates)
    best.push_back({id, static_cast<float>(score) - log_sum});
  return best;
}

}  // namespace proa
