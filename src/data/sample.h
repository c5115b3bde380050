// Takes a few rows from all over a data set, to calibrate or to measure a model on.
#pragma once

#include "data/dataset.h"

namespace proa {

// Returns examples of up to so many tokens. Where tokens are predicted, the last is cut to fit, and
// replies that are rejected or marked as bad are left out. A classifier's examples stay whole.
std::vector<Example> sample_of(const Dataset& data, int64_t tokens);

// Returns the first rows that have so many labels, or all.
std::span<const Example* const> with_labels(std::span<const Example* const> rows, int64_t labels);

}  // namespace proa
