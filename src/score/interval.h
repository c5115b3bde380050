// Means of scores, with their 95% confidence intervals.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace proa {

// A score for each row, or nothing where the scorer does not apply.
using Scores = std::vector<std::optional<double>>;

// A mean over rows that are taken as a random sample.
struct Estimate {
  double mean = 0;
  double low = 0, high = 0;  // Infinite if there are too few rows to tell.
  int64_t rows = 0;
};

// The mean, or nothing if there is no score. Scores of only 0 and 1 get Wilson's interval, and
// others Student's.
std::optional<Estimate> estimate_mean(const Scores& scores);

// The mean of a - b over the rows that have both. Scores of only 0 and 1 get Agresti and Min's
// interval, and others Student's.
std::optional<Estimate> estimate_difference(const Scores& a, const Scores& b);

}  // namespace proa
