#include "train/checksums.h"

#include <xxhash.h>

#include <fstream>
#include <memory>
#include <nlohmann/json.hpp>
#include <vector>

#include "core/error.h"

namespace proa {
namespace {

// A piece at a time, so that the file never counts towards the process's memory.
std::string checksum_of(const fs::path& path) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  XXH3_64bits_reset(state.get());
  std::ifstream file(path, std::ios::binary);
  std::vector<char> piece(1 << 18);
  while (file.read(piece.data(), std::ssize(piece)).gcount() > 0) {
    XXH3_64bits_update(state.get(), piece.data(), file.gcount());
  }
  if (!file.eof()) throw InputError("{}: cannot read the file", path.string());
  return fmt::format("{:016x}", XXH3_64bits_digest(state.get()));
}

}  // namespace

Json checksums_of(const fs::path& folder, const std::vector<std::string>& names) {
  std::map<std::string, std::string> checksums;
  for (const std::string& name : names) checksums[name] = checksum_of(folder / name);
  return checksums;
}

void verify_checksums(const fs::path& folder, const Json& checksums, int share, int shares) {
  int number = 0;
  for (const auto& entry : checksums.items()) {
    if (number++ % shares != share) continue;
    const fs::path file = folder / fs::path(entry.key()).filename();
    if (entry.value() != checksum_of(file)) {
      throw InputError("{}: its checksum is wrong, so it has changed since it was saved",
                       file.string());
    }
  }
}

}  // namespace proa
