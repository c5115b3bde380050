// Replies with their scores, as the lines of generated_predictions.jsonl, and their summary.
#pragma once

#include "score/interval.h"
#include "score/scorer.h"

namespace proa {

// A line for each reply: place, prompt, label, predict, finish_reason and scores. `scores` has a
// list for each scorer.
std::vector<Json> predictions_of(std::span<const Reply> replies, std::span<const Scorer> scorers,
                                 std::span<const Scores> scores);

// Gives each line the base model's reply to the same row, as `base`.
void add_base_predictions(std::span<Json> lines, std::span<const Json> base);

// Each metric's mean with its interval, and the worst answers. docs/evaluation.md has the fields.
Json summarize_predictions(std::span<const Json> lines);

// Formats one of a summary's means: "0.4200 (0.3538 to 0.4893)".
std::string describe_estimate(const Json& estimate);

// Describes a summary for a terminal, with this many of the worst answers.
std::string describe_predictions(const Json& summary, size_t worst);

}  // namespace proa
