#pragma once

#include "core/files.h"

namespace proa {

// Whether a path is the folder or leads into it, once links are followed. Neither need exist.
inline bool is_within(const fs::path& path, const fs::path& folder) {
  std::error_code error, other;
  const fs::path relative =
      fs::weakly_canonical(fs::absolute(path), error)
          .lexically_relative(fs::weakly_canonical(fs::absolute(folder), other));
  return !error && !other && !relative.empty() && *relative.begin() != "..";
}

}  // namespace proa
