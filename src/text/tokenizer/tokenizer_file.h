// Reads a tokenizer's declaration and tables from disk.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/files.h"
#include "text/tokenizer/spec.h"

namespace proa::pipeline {

// Tables are indexed by id, so one wild id must not decide their size.
inline constexpr int32_t kMaxTokenId = 1 << 24;

using Vocabulary = std::vector<std::pair<std::string, int32_t>>;

// The long tables of a tokenizer.json.
struct ModelTables {
  Vocabulary vocab;
  std::vector<double> scores;  // Unigram's, by id.
  std::vector<std::pair<std::string, std::string>> merges;
};

// A parsed tokenizer.json.
struct TokenizerFile {
  Spec spec;  // With the tables left empty.
  ModelTables tables;
};

// Reads a tokenizer.json, or the files in its place. An InputError names the place of a fault.
TokenizerFile read_tokenizer_file(const fs::path& path);

// BERT's pipeline, from a vocab.txt and the settings beside it.
TokenizerFile read_vocabulary_file(const fs::path& path);

}  // namespace proa::pipeline
