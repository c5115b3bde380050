#pragma once

#include <string>

#include "core/files.h"

namespace proa {

// The contents of a file, unpacked if its first bytes show gzip or zstd. Several members or frames
// are joined. Throws InputError if the file is damaged or cut short.
std::string read_unpacked(const fs::path& path);

// In lower case, and what precedes a packer's own: ".jsonl" for rows.jsonl.gz.
std::string unpacked_extension(const fs::path& path);

}  // namespace proa
