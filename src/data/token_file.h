#pragma once

#include <functional>
#include <span>
#include <string>

#include "data/example.h"

// Documents as token ids, in Megatron-LM's layout: PREFIX.bin holds the ids and PREFIX.idx says
// where each document is. PREFIX.lsm, if it exists, has a byte for each token: 0 if not trained.
namespace proa {

// Whether the path names either file of such a pair.
bool is_token_file(const std::string& path);

// Visits the documents in order. `path` is that of the .idx or the .bin file.
void read_token_file(const std::string& path, const std::function<void(Example)>& visit);

// Refuses to replace a file.
void write_token_file(const std::string& prefix, std::span<const Example> documents);

}  // namespace proa
