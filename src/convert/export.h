#pragma once

#include "models/model.h"

namespace proa {

// Throws InputError unless the path is new or an empty folder. Makes its parent.
void require_vacant(std::string_view key, const fs::path& path);

// The same for an export_path, which names a new file if it has this extension. Says if it does.
bool claim_export_path(const fs::path& path, const fs::path& extension);

// Only an adapter needs the base as it was quantized.
ModelSource as_exported(ModelSource source);

// Writes a model that needs no adapter into a folder that is new or empty.
void export_model(const ModelSource& source, const fs::path& tokenizer_folder,
                  const std::optional<std::string>& chat_template, const fs::path& folder);

}  // namespace proa
