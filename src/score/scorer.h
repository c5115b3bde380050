// Scorers, which judge generated replies. The same ones serve as metrics and as rewards.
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

// A model's reply to one row.
struct Reply {
  std::shared_ptr<const Json> row;  // As PromptRow::facts, in data/rows/prompts.h.
  std::string place;                // The row's FILE:LINE.
  std::string text;                 // Without the stop token.
  std::vector<int32_t> ids;         // With the stop token, if it came.
  bool is_finished = false;         // Otherwise it reached the limit on its length.
};

// Gives each reply a number, or nothing if it does not apply to that reply.
struct Scorer {
  std::string name;
  std::function<std::vector<std::optional<double>>(std::span<const Reply>)> score;
};

// What some scorers need besides the replies.
struct ScorerSettings {
  std::string pattern;
  std::string schema;
  double timeout_seconds = 600;
  const ChatProcessor* chat = nullptr;
};

// Whether the name is that of a built-in scorer, or an HTTP address.
bool is_scorer(std::string_view name);

// Throws InputError for any other name, or for settings that the scorer cannot work with.
Scorer make_scorer(const std::string& name, const ScorerSettings& settings);

// Runs a scorer, and checks that it gave a finite number or nothing for each reply. An error names
// the scorer and the row's place.
std::vector<std::optional<double>> run_scorer(const Scorer& scorer, std::span<const Reply> replies);

}  // namespace proa
