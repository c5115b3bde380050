#include "core/paths.h"

#include "core/host.h"

namespace proa {

std::string expand_home(const std::string& path) {
  return path.starts_with("~/") ? environment("HOME").value_or("~") + path.substr(1) : path;
}

std::optional<fs::path> cache_home() {
  if (const auto folder = environment("XDG_CACHE_HOME")) return expand_home(*folder);
  if (const auto home = environment("HOME")) return fs::path(*home) / ".cache";
  return std::nullopt;
}

bool is_within(const fs::path& path, const fs::path& folder) {
  std::error_code error, other;
  const fs::path relative =
      fs::weakly_canonical(fs::absolute(path), error)
          .lexically_relative(fs::weakly_canonical(fs::absolute(folder), other));
  return !error && !other && !relative.empty() && *relative.begin() != "..";
}

}  // namespace proa
