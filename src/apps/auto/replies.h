// Chooses how a chat model's replies to the test split are judged.
#pragma once

#include "apps/auto/splits.h"

namespace proa {

// The scorers that suit these rows' replies, as the value of `metrics`.
std::string metrics_for(const DataRows& rows);

// Room for the longest reference, and some to spare. `scored` has the lines of `proa eval --rows`.
int64_t reply_tokens_for(std::span<const Json> scored);

// The summary of score/predictions.h for the rows that both models reached, or for the tuned one's
// if the base reached none. Its places are those of the user's data. Null if there are no rows.
Json summarize_replies(const DataSplits& splits, std::vector<Json> tuned,
                       std::span<const Json> untuned);

}  // namespace proa
