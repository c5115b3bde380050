// Scorers judge generated replies. They serve as both metrics and rewards.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/json.h"

namespace proa {

class ChatProcessor;

// A model's reply to a row.
struct Reply {
  std::shared_ptr<const Json> row;  // As PromptRow::facts, in data/rows/prompts.h.
  std::string place;                // The row's FILE:LINE.
  std::string text;                 // Without the stop token.
  std::vector<int32_t> ids;         // With the stop token, if it came.
  bool is_finished = false;         // Otherwise it reached the limit on its length.
};

// Gives each reply a score, or nothing where it does not apply, as None does in TRL.
struct Scorer {
  std::string name;
  std::function<std::vector<std::optional<double>>(std::span<const Reply>)> score;
  // If set, throws InputError for a row to which no reply could be scored.
  std::function<void(const Json& row)> check;
};

// What some of the scorers need.
struct ScorerSettings {
  std::string pattern;  // For regex.
  std::string schema;   // For json_schema: JSON, or a file's name.
  double timeout_seconds = 600;
  const ChatProcessor* chat = nullptr;  // It must outlive the scorer.
};

// Whether a name is a built-in scorer's, or an HTTP address.
bool is_scorer(std::string_view name);

// Throws InputError for another name, or for settings that the scorer cannot work with.
Scorer make_scorer(const std::string& name, const ScorerSettings& settings);

// Throws InputError, with the place, for a row that the scorer cannot judge. Call it for every row
// before any is answered.
void check_row(const Scorer& scorer, const Json& row, std::string_view place);

// Scores the replies, and requires a finite score or nothing for each. An error names the scorer
// and a row's place.
std::vector<std::optional<double>> run_scorer(const Scorer& scorer, std::span<const Reply> replies);

}  // namespace proa
