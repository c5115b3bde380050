// Summarizes how the best model does on the test split.
#pragma once

#include <span>

#include "apps/auto/splits.h"

namespace proa {

// The score on the test split beside a baseline's, and the worst mistakes. `scored` and `untuned`
// are the lines of `proa eval --rows`, for the model and, for text and chat, for its base. Only
// rows that both reached count. Null if there are none.
Json summarize_test(DataKind kind, const DataSplits& splits, std::span<const Json> scored,
                    std::span<const Json> untuned);

// Describes that summary for a terminal.
std::string describe_test(const Json& verdict);

}  // namespace proa
