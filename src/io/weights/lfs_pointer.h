// Recognizes what a clone without Git LFS has in place of a large file.
#pragma once

#include <string>
#include <string_view>

#include "core/error.h"

namespace proa {

inline void refuse_lfs_pointer(std::string_view bytes, const std::string& path) {
  if (bytes.starts_with("version https://git-lfs")) {
    throw InputError("{}: a Git LFS pointer, not the weights; run `git lfs pull` in its folder",
                     path);
  }
}

}  // namespace proa
