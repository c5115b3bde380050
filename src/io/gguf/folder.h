// Presents a GGUF file as a model's folder, so that all that reads such folders takes it too.
#pragma once

#include "io/gguf/file.h"

namespace proa {

// In such a folder, the link to the file.
inline constexpr std::string_view kGgufLink = "source.gguf";

// Whether a name ends as a GGUF file's does, and is no folder's.
bool names_gguf_file(const fs::path& name);

// The text of config.json and of the tokenizer's files, by file name.
std::map<std::string, std::string> files_from_gguf(const GgufFile& file);

// A folder in the cache that has those files, and in place of weights a link to this one.
fs::path folder_for_gguf(const fs::path& file);

// Whether a folder is one of those.
bool is_gguf_folder(const fs::path& folder);

}  // namespace proa
