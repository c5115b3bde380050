// Adds special tokens to a tokenizer.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "core/files.h"

namespace proa {

// A temporary folder with a copy of a tokenizer and its chat templates, in which these are special
// tokens. Those that it lacked get the next ids, in order. The folder goes with its last owner.
std::shared_ptr<const fs::path> extend_tokenizer(const fs::path& folder,
                                                 std::span<const std::string> tokens);

// Writes a tokenizer.json. If the tokenizer_config.json beside it lists added tokens, it gets those
// that it lacks, since transformers then reads only that list.
void write_tokenizer_json(const fs::path& folder, const std::string& text);

}  // namespace proa
