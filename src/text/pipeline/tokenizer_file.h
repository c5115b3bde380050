#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/files.h"
#include "text/spec.h"

namespace proa::pipeline {

// Tables are indexed by id, so one wild id must not decide their size.
inline constexpr int32_t kMaxTokenId = 1 << 24;

// The two long tables of a tokenizer.json.
struct ModelTables {
  std::vector<std::pair<std::string, int32_t>> vocab;
  std::vector<std::pair<std::string, std::string>> merges;
};

struct TokenizerFile {
  Spec spec;  // With the tables left empty.
  ModelTables tables;
};

TokenizerFile read_tokenizer_file(const fs::path& path);

}  // namespace proa::pipeline
