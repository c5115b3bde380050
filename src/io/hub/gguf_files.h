// Finds a GGUF file on disk, or downloads it from the Hugging Face Hub.
#pragma once

#include "io/gguf/folder.h"

namespace proa {

// The folder that stands for a file, or for OWNER/NAME/FILE.gguf on the Hub with its other parts.
fs::path resolve_gguf(const std::string& file_or_id);

}  // namespace proa
