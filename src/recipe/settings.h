// Reads a recipe's file and arguments as untyped keys and values.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace proa {

// One key and value, as the user wrote them.
struct Setting {
  std::string place;  // "FILE:LINE", or the argument.
  std::string key;
  std::string text;                               // Empty for null. A list's items, with commas.
  std::optional<std::vector<std::string>> items;  // If written as a list.
  bool nested = false;                            // Holds a mapping or a list of lists.
  bool overrides = false;                         // Comes from the command line.
  std::map<std::string, std::string> members;     // A mapping's values, by paths such as "a.b".
  std::string implied_by;                         // The key, if the user wrote another.
  std::string typed;                              // An argument's value, before it became a list.
};

inline constexpr int64_t kMaxRecipeBytes = 1 << 20;

// Whether the text is one of the spellings of null.
bool spells_null(std::string_view text);

// Whether a key holds further keys.
bool is_section(std::string_view key);

// Whether a key has the form SECTION.MEMBER.
bool is_section_member(std::string_view key);

// Whether a path ends in .yaml or .yml.
bool is_yaml_name(std::string_view path);

// Whether the first argument is a recipe's file rather than a setting.
bool starts_with_file(std::span<const std::string> arguments);

// The settings of the file that the first argument may name, then those of the other arguments.
// The members of a section, such as lr_scheduler_kwargs, are settings named SECTION.MEMBER.
std::vector<Setting> read_settings(std::span<const std::string> arguments);

}  // namespace proa
