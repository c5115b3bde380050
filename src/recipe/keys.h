#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "recipe/fields.h"

namespace proa {

struct Key {
  std::string_view name;
  Field field;
  std::string_view meaning;
  std::string_view shown_default;  // In words, where the default of Recipe would mislead.
  std::string_view means_default;  // Values that other trainers write for it, with commas.
};

struct KeyGroup {
  std::string_view title;
  std::vector<Key> keys;
};

// The table that parsing, to_yaml, the help and the manual all follow.
std::span<const KeyGroup> key_groups();

// The table in Markdown, as docs/recipes.md has it.
std::string recipe_reference();

}  // namespace proa
