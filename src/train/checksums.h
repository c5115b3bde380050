#pragma once

#include "core/files.h"
#include "core/json.h"

// Damage that leaves a file readable, such as a flipped bit in a weight, is found only by these.
namespace proa {

// The XXH3 hash of each safetensors file in the folder, by name.
Json checksums_of(const fs::path& folder);

// Throws InputError if a listed file has changed.
void verify_checksums(const fs::path& folder, const Json& checksums);

}  // namespace proa
