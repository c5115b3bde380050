#pragma once

#include <string>

#include "core/files.h"

namespace proa {

// A UTF-8, UTF-16 or UTF-32 file as UTF-8, without a byte order mark and with "\n" line ends.
// Throws InputError for any other encoding: a legacy one cannot be told from its neighbours.
std::string read_text_file(const fs::path& path);

}  // namespace proa
