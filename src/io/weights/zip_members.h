// Finds the members of a zip archive in its mapped bytes.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace proa {

// Each member's bytes, where they lie in `archive`. Throws InputError if one is compressed.
std::map<std::string, std::string_view> zip_members(std::string_view archive,
                                                    const std::string& path);

}  // namespace proa
