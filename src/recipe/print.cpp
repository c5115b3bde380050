// The table of keys, written out as a recipe, as help and as the manual's reference.

#include <fmt/core.h>

#include "recipe/dialect.h"
#include "recipe/keys.h"
#include "recipe/recipe.h"

namespace proa {
namespace {

// Empty for a key that is simply unset.
std::string default_of(const Key& key) {
  if (!key.shown_default.empty()) return std::string(key.shown_default);
  std::string value = key.field.print(Recipe());
  std::erase(value, '"');
  return value == "null" ? "" : value;
}

std::string print_groups(const std::function<std::string(std::string_view)>& heading,
                         const std::function<std::string(const Key&)>& line) {
  std::string text;
  for (const KeyGroup& group : key_groups()) {
    text += (text.empty() ? "" : "\n") + heading(group.title) + "\n";
    for (const Key& key : group.keys) text += line(key) + "\n";
  }
  return text;
}

}  // namespace

std::string to_yaml(const Recipe& recipe) {
  return print_groups(
      [](std::string_view title) { return fmt::format("# {}", title); },
      [&](const Key& key) { return fmt::format("{}: {}", key.name, key.field.print(recipe)); });
}

std::string recipe_help() {
  return print_groups([](std::string_view title) { return fmt::format("{} keys:", title); },
                      [](const Key& key) {
                        const std::string value = default_of(key);
                        return fmt::format("  {:<29}{}\n{:31}({}{})", key.name, key.meaning, "",
                                           key.field.accepts,
                                           value.empty() ? "" : "; default " + value);
                      });
}

std::string recipe_reference() {
  return print_groups(
             [](std::string_view title) {
               return fmt::format(
                   "### {}\n\n| Key | Default | Takes | Meaning |\n|---|---|---|---|", title);
             },
             [](const Key& key) {
               return fmt::format("| `{}` | {} | {} | {} |", key.name, default_of(key),
                                  key.field.accepts, key.meaning);
             }) +
         "\n" + dialect_reference();
}

}  // namespace proa
