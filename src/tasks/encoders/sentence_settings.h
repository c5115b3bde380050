#pragma once

#include <optional>

#include "core/files.h"

namespace proa {

// How the states of a text's tokens become its embedding.
struct SentenceSettings {
  bool takes_first_token = false;  // Otherwise the mean of all.
  bool normalizes = false;
  std::optional<int64_t> longest_input;
};

// From sentence-transformers' files, where the folder has them. Any other module is an error.
SentenceSettings read_sentence_settings(const fs::path& folder);

}  // namespace proa
