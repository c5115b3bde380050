#pragma once

#include <vector>

#include "core/files.h"
#include "core/json.h"

// Damage that leaves a file readable, such as a flipped bit in a weight, is found only by these.
namespace proa {

// The XXH3 hash of each of these files, by name.
Json checksums_of(const fs::path& folder, const std::vector<std::string>& names);

// Throws InputError if a listed file has changed. Of so many shares of them, it reads one.
void verify_checksums(const fs::path& folder, const Json& checksums, int share, int shares);

}  // namespace proa
