// From one parsed row to its examples: tokenizing, truncating and counting what happened.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/data_report.h"
#include "data/rows/prompts.h"

namespace proa {

// What became of one row, or of one passage of a long document.
struct Outcome {
  std::vector<Example> examples;
  std::vector<RowEvent> events;
  std::vector<std::string> special_tokens;
  // As in EncodedPassage, on each side where the document goes on.
  std::optional<size_t> start_gap;
  std::optional<size_t> end_gap;

  // Records an event once, if it happened.
  void note_if(bool happened, RowEvent event);
};

// Tokenizes a row. `encoder` may be null if the sample holds no text.
Outcome outcome_of(Sample sample, const ChatEncoder* encoder, const RowOptions& options,
                   std::span<const fs::path> image_folders = {});

// Tokenizes a prompt. One that is too long loses its start if the options say so, and is otherwise
// dropped.
Outcome outcome_of(const PromptRow& row, const ChatEncoder& encoder, const RowOptions& options,
                   std::span<const fs::path> image_folders);

}  // namespace proa
