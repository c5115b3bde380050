// From a judged row to its examples, each with the row's target in row_targets.
#pragma once

#include "data/outcome.h"
#include "data/rows/judged_rows.h"

namespace proa {

// Tokenizes a reward model's pair, or KTO's replies. `encoder` may be null if the row holds no
// text.
Outcome outcome_of(JudgedRow row, const ChatEncoder* encoder, const RowOptions& options,
                   std::span<const fs::path> image_folders);

}  // namespace proa
