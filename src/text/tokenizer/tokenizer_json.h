// A folder's tokenizer.json, which may be held as vocab.json and merges.txt, as a SentencePiece
// model or as tekken.json.
#pragma once

#include <string>

#include "core/files.h"

namespace proa {

// The file that is read for the folder's tokenizer.json. Empty if there is none.
fs::path find_tokenizer_file(const fs::path& folder);

// Whether the folder has a tokenizer.json in any form.
bool has_tokenizer_json(const fs::path& folder);

// The text of the folder's tokenizer.json, or of the one that transformers makes in its place.
std::string read_tokenizer_json(const fs::path& folder);

}  // namespace proa
