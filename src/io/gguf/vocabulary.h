// A GGUF file's tokenizer. The file holds its tables, but only names the way that it splits words.
#pragma once

#include "io/gguf/file.h"

namespace proa {

// What a token is, with GGUF's numbers.
enum class GgufToken : int32_t { normal = 1, unknown, control, user_defined, unused, byte };

// SentencePiece's sign for a space.
inline constexpr std::string_view kSpaceMark = "▁";

// GPT-2's pattern, which a ByteLevel pre-tokenizer has built in.
inline constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// A way of splitting text before byte-level BPE.
struct WordSplitter {
  std::vector<std::string_view> names;  // llama.cpp's. An export has the first.
  std::vector<std::string> patterns;    // Each splits the pieces that the last one gave.
  bool takes_whole_words = false;       // A word that is a token needs no merges.
};

std::span<const WordSplitter> word_splitters();

// Calls visit(left, right) for each way of cutting a token in two between characters. SentencePiece
// merges any such parts that are tokens.
void for_each_cut(std::string_view token,
                  const std::function<void(std::string_view, std::string_view)>& visit);

// The text of tokenizer.json, tokenizer_config.json, generation_config.json and any chat template,
// by file name.
std::map<std::string, std::string> tokenizer_files_from_gguf(const GgufFile& file);

}  // namespace proa
