// The chat formats of DeepSeek-V3.2 and V4, which come as Python scripts and not as templates.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "core/files.h"

namespace proa {

// Those scripts, within a model's folder. They are never run.
inline constexpr std::array kDeepSeekScripts{"encoding/encoding_dsv32.py",
                                             "encoding/encoding_dsv4.py"};

// Returns a template for the format, if the folder holds one of these models with its tokenizer.
std::optional<std::string> deepseek_template(const fs::path& model_folder);

}  // namespace proa
