#include "recipe/key_names.h"

#include <algorithm>
#include <vector>

#include "core/edit_distance.h"
#include "core/error.h"
#include "core/strings.h"
#include "recipe/keys.h"
#include "recipe/peer_keys.h"

namespace proa {
namespace {

constexpr size_t kLongestName = 100;

// Ours come first, so that they win a tie.
const std::vector<std::string>& known_names() {
  static const std::vector<std::string> kNames = [] {
    std::vector<std::string> names;
    for (const Key& key : all_keys()) names.emplace_back(key.name);
    for (const Synonym& key : synonyms()) names.emplace_back(key.name);
    for (const Shorthand& key : shorthands()) names.emplace_back(key.name);
    for (const UnimplementedKey& key : unimplemented_keys()) names.push_back(key.name);
    for (const auto keys : {derived_keys(), model_config_keys(), inference_keys(), inert_keys()})
      names.insert(names.end(), keys.begin(), keys.end());
    return names;
  }();
  return kNames;
}

[[noreturn]] void refuse_unknown(const Setting& setting) {
  const std::string near = suggested_key(setting.key);
  if (setting.nested && near_spelling(setting.key, known_names()).empty()) {
    throw InputError("{}: \"{:.80}\" has keys under it, but a recipe is flat; move them out",
                     setting.place, setting.key);
  }
  throw InputError(
      "{}: unknown key \"{:.80}\"; {}", setting.place, setting.key,
      near.empty() ? "proa train --keys lists the keys" : "did you mean " + near + "?");
}

void refuse_if_missing(const Setting& setting) {
  for (const UnimplementedKey& key : unimplemented_keys()) {
    if (key.name != setting.key || is_null_or(setting, key.neutral)) continue;
    if (!key.asking.empty() && !is_null_or(setting, key.asking)) continue;
    std::string remedy = "remove it";
    if (!key.instead.empty()) {
      remedy = fmt::format("use {}", key.instead);
    } else if (!key.neutral.empty()) {
      remedy += " or set it to " + split_list(key.neutral).front();
    } else if (const Key* ours = find_key(key.name)) {
      remedy = "choose " + ours->field.accepts;
    }
    // The message may reach a log, where a secret must not.
    const bool shows_value = !setting.text.empty() && !key.name.ends_with("hub_token");
    throw InputError("{}: {}{:.80} asks for {}, which is not implemented; {}", setting.place,
                     key.name, shows_value ? ": " + setting.text : "", key.feature, remedy);
  }
}

}  // namespace

std::string suggested_key(const std::string& typed) {
  if (std::string near = near_spelling(typed, known_names()); !near.empty()) return near;
  const auto ends_so = [&](const Key& key) { return key.name.ends_with("_" + typed); };
  if (std::ranges::count_if(all_keys(), ends_so) != 1) return "";
  return std::string(std::ranges::find_if(all_keys(), ends_so)->name);
}

const Key* find_key_or_synonym(std::string_view name) {
  const auto synonym = std::ranges::find(synonyms(), name, &Synonym::name);
  return find_key(synonym == synonyms().end() ? name : synonym->ours);
}

bool is_known_key(std::string_view name) {
  return std::ranges::find(known_names(), name) != known_names().end() || is_section(name);
}

void check_key_names(std::span<const Setting> settings) {
  // A missing feature comes first, because it may bring keys of its own.
  for (const Setting& setting : settings) refuse_if_missing(setting);
  for (const Setting& setting : settings) {
    if (!is_known_key(setting.key)) refuse_unknown(setting);
  }
}

std::string near_spelling(std::string_view typed, std::span<const std::string> names) {
  const std::string word = canonical_name(typed.substr(0, kLongestName));
  std::string nearest;
  size_t least = std::clamp<size_t>(word.size() / 4, 1, 2) + 1;
  for (const std::string& name : names) {
    const size_t distance = edit_distance(word, canonical_name(name));
    if (distance >= least) continue;
    least = distance;
    nearest = name;
  }
  return nearest;
}

}  // namespace proa
