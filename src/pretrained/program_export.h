#pragma once

#include "models/model.h"

namespace proa {

inline constexpr std::string_view kProgramFile = "model.proa";

// Writes a program from int64 ids [batch, length] to logits [batch, length, vocabulary]. `path` is
// a new file that ends in .proa, or a new folder, which gets the tokenizer too.
void export_program(const ModelSource& source, const fs::path& tokenizer_folder,
                    const std::optional<std::string>& chat_template, int64_t length,
                    const fs::path& path);

}  // namespace proa
