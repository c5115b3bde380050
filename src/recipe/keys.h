// The table of recipe keys. A key's record says how it is read, which runs it applies to, and
// whether it identifies a run. Parsing, the help, the manual, warnings and resuming all follow it.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "recipe/fields.h"

namespace proa {

// The runs in which a key has an effect.
enum class KeyScope {
  all,
  language_model,  // Any stage of a model that generates text.
  next_token,      // SFT and PT.
  preference,      // DPO.
  reinforcement,   // GRPO.
  reward_model,
  kto,
  distillation,
  sampling,          // The stages that learn from the model's own samples.
  with_losses,       // Those that have a choice of losses.
  with_reference,    // Those that compare with a frozen model.
  with_label_loss,   // Those that can add the labels' loss to their own.
  with_judged_rows,  // Those whose replies are judged, by their rows or by rewards.
  lora,
  freeze,
  muon,
};

// Whether a run with another value for a key is a different run, which cannot resume this one.
enum class Identifies {
  no,
  yes,
  if_set,  // Only a value other than the default is recorded, so no record means the default.
};

// All that Proa knows about one recipe key.
struct Key {
  struct Facts {
    KeyScope scope = KeyScope::all;
    Identifies identifies = Identifies::no;
  };

  std::string_view name;
  Field field;
  std::string_view meaning;
  Facts facts;
  std::string_view shown_default;  // The default in words, where that of Recipe would mislead.
  std::string_view means_default;  // Values that other trainers write for the default, with commas.

  // Whether the recipe's stage, method and optimizer are within the key's scope.
  bool applies_to(const Recipe& recipe) const;

  // Whether its scope is one of those that follow the stage.
  bool follows_stage() const;

  // Whether the recipe has the key at its default value.
  bool is_default(const Recipe& recipe) const;
};

// The keys under one heading of the help.
struct KeyGroup {
  std::string_view title;
  std::vector<Key> keys;
};

// The whole table, by heading.
std::span<const KeyGroup> key_groups();

// The whole table, as one list.
std::span<const Key> all_keys();

// The key with this name, or null.
const Key* find_key(std::string_view name);

// The names of the keys of a scope that the recipe sets although they do not apply to it.
std::vector<std::string_view> ineffective_keys(const Recipe& recipe, KeyScope scope);

// Throws InputError if the recipe sets a key that applies only to models that generate text. `task`
// names what is being trained instead, such as "text-classification".
void refuse_language_model_keys(const Recipe& recipe, std::string_view task);

// The table in Markdown, as docs/recipes.md has it.
std::string recipe_reference();

}  // namespace proa
