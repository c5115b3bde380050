#include "score/interval.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace proa {
namespace {

constexpr double kConfidence = 0.95, kNormalQuantile = 1.959963984540054;

// The probability that |t| < sqrt(degrees) * tan(angle): Abramowitz and Stegun, 26.7.3 and 26.7.4.
double student_within(double angle, int64_t degrees) {
  const bool is_odd = degrees % 2 == 1;
  const double cosine = std::cos(angle);
  double sum = 0, term = is_odd ? cosine : 1;
  for (int64_t power = degrees % 2; power <= degrees - 2; power += 2) {
    sum += term;
    term *= cosine * cosine * static_cast<double>(power + 1) / static_cast<double>(power + 2);
  }
  sum *= std::sin(angle);
  return is_odd ? 2 / std::numbers::pi * (angle + sum) : sum;
}

double student_quantile(int64_t degrees) {
  double low = 0, high = std::numbers::pi / 2;
  for (int i = 0; i < 52; ++i) {
    const double middle = (low + high) / 2;
    (student_within(middle, degrees) < kConfidence ? low : high) = middle;
  }
  return std::sqrt(degrees) * std::tan(low);
}

Estimate student_estimate(const std::vector<double>& values) {
  const auto n = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / n;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  const double margin =
      n < 2 ? HUGE_VAL
            : student_quantile(std::ssize(values) - 1) * std::sqrt(squares / (n - 1) / n);
  return {mean, mean - margin, mean + margin, std::ssize(values)};
}

bool are_right_or_wrong(const Scores& scores) {
  return std::ranges::all_of(scores, [](const auto& x) { return !x || *x == 0 || *x == 1; });
}

bool are_shares(const Scores& scores) {
  return std::ranges::all_of(scores, [](const auto& x) { return !x || (*x >= 0 && *x <= 1); });
}

Estimate within(Estimate estimate, double least, double most) {
  estimate.low = std::clamp(estimate.low, least, estimate.mean);
  estimate.high = std::clamp(estimate.high, estimate.mean, most);
  return estimate;
}

}  // namespace

std::optional<Estimate> estimate_mean(const Scores& scores) {
  std::vector<double> values;
  for (const std::optional<double>& score : scores) {
    if (score) values.push_back(*score);
  }
  if (values.empty()) return std::nullopt;
  Estimate estimate = student_estimate(values);
  if (are_right_or_wrong(scores)) {
    const double p = estimate.mean;
    const double k = kNormalQuantile * kNormalQuantile / static_cast<double>(estimate.rows);
    const double margin = std::sqrt(k * p * (1 - p) + k * k / 4);
    estimate.low = (p + k / 2 - margin) / (1 + k);
    estimate.high = (p + k / 2 + margin) / (1 + k);
  }
  return are_shares(scores) ? within(estimate, 0, 1) : estimate;
}

std::optional<Estimate> estimate_difference(const Scores& a, const Scores& b) {
  std::vector<double> differences;
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    if (a[i] && b[i]) differences.push_back(*a[i] - *b[i]);
  }
  if (differences.empty()) return std::nullopt;
  Estimate estimate = student_estimate(differences);
  if (are_right_or_wrong(a) && are_right_or_wrong(b)) {
    // Half a row is added to each of the four outcomes.
    const double n = static_cast<double>(estimate.rows) + 2;
    const double wins = static_cast<double>(std::ranges::count(differences, 1)) + 0.5;
    const double losses = static_cast<double>(std::ranges::count(differences, -1)) + 0.5;
    const double lead = wins - losses;
    const double margin = kNormalQuantile * std::sqrt(wins + losses - lead * lead / n);
    estimate.low = (lead - margin) / n;
    estimate.high = (lead + margin) / n;
  }
  return are_shares(a) && are_shares(b) ? within(estimate, -1, 1) : estimate;
}

}  // namespace proa
