#pragma once

#include "models/model.h"

namespace proa {

// Writes a model that needs no adapter into a folder that is new or empty.
void export_model(const ModelSource& source, const fs::path& tokenizer_folder,
                  const std::optional<std::string>& chat_template, const fs::path& folder);

}  // namespace proa
