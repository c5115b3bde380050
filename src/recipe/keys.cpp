#include "recipe/keys.h"

#include <map>
#include <set>

#include "core/error.h"
#include "recipe/tables/tables.h"

namespace proa {
namespace {

// The stages of each scope that follows the stage.
const std::map<KeyScope, std::set<Stage>> kStagesIn{
    {KeyScope::next_token, {Stage::sft, Stage::pt}},
    {KeyScope::preference, {Stage::dpo}},
    {KeyScope::reinforcement, {Stage::grpo}},
    {KeyScope::reward_model, {Stage::rm}},
    {KeyScope::kto, {Stage::kto}},
    {KeyScope::distillation, {Stage::kd}},
    {KeyScope::sampling, {Stage::grpo, Stage::kd}},
    {KeyScope::with_losses, {Stage::dpo, Stage::grpo}},
    {KeyScope::with_reference, {Stage::dpo, Stage::kto, Stage::grpo, Stage::kd}},
    {KeyScope::with_label_loss, {Stage::dpo, Stage::kd}},
    {KeyScope::with_judged_rows, {Stage::dpo, Stage::kto, Stage::rm, Stage::grpo}}};

// A recipe does not say what kind of model it names, so any recipe may be a language model's.
bool is_in_scope(const Recipe& recipe, KeyScope scope) {
  switch (scope) {
    case KeyScope::all:
    case KeyScope::language_model: return true;
    case KeyScope::lora: return recipe.fine_tuning == FineTuning::lora;
    case KeyScope::freeze: return recipe.fine_tuning == FineTuning::freeze;
    case KeyScope::muon: return recipe.optim == OptimizerKind::muon;
    default: return kStagesIn.at(scope).contains(recipe.stage);
  }
}

// Stages RM and KD train classifiers too, with all of their own keys. RM reads a language model's
// rows. Peers' recipes carry the keys of sampling and of KTO whatever the model.
bool needs_language_model(const Key& key, const Recipe& recipe) {
  if (key.facts.scope == KeyScope::sampling || key.facts.scope == KeyScope::kto ||
      key.name == "epsilon")
    return false;
  const bool takes_classifiers = recipe.stage == Stage::rm || recipe.stage == Stage::kd;
  if (key.name == "stage") return !takes_classifiers;
  if (!kStagesIn.contains(key.facts.scope))
    return key.facts.scope == KeyScope::language_model && recipe.stage != Stage::rm;
  return !takes_classifiers || !key.applies_to(recipe);
}

}  // namespace

std::span<const KeyGroup> key_groups() {
  using namespace tables;
  static const std::vector<KeyGroup> kGroups{
      {"Model", model_keys()},
      {"LoRA", lora_keys()},
      {"Methods", method_keys()},
      {"Preferences", preference_keys()},
      {"Reinforcement", reinforcement_keys()},
      {"Distillation", distillation_keys()},
      {"Sampling", sampling_keys()},
      {"Scoring", scoring_keys()},
      {"Data", data_keys()},
      {"Run", run_keys()},
      {"Optimizer", optimizer_keys()},
      {"Muon", muon_keys()},
      {"Experts and prediction", expert_keys()},
      {"Output", output_keys()},
      {"Export", export_keys()},
      {"Pruning", pruning_keys()},
      {"Merging", merge_keys()},
      {"Engine", engine_keys()},
      {"Parallelism", parallel_keys()},
  };
  return kGroups;
}

bool Key::applies_to(const Recipe& recipe) const {
  return is_in_scope(recipe, facts.scope);
}

bool Key::follows_stage() const {
  return kStagesIn.contains(facts.scope);
}

bool Key::is_default(const Recipe& recipe) const {
  return field.print(recipe) == field.print(Recipe());
}

std::span<const Key> all_keys() {
  static const std::vector<Key> kAll = [] {
    std::vector<Key> all;
    for (const KeyGroup& group : key_groups())
      all.insert(all.end(), group.keys.begin(), group.keys.end());
    return all;
  }();
  return kAll;
}

const Key* find_key(std::string_view name) {
  const std::span<const Key> keys = all_keys();
  const auto found = std::ranges::find(keys, name, &Key::name);
  return found == keys.end() ? nullptr : &*found;
}

std::vector<std::string_view> ineffective_keys(const Recipe& recipe, KeyScope scope) {
  std::vector<std::string_view> names;
  for (const Key& key : all_keys()) {
    if (key.facts.scope == scope && !key.applies_to(recipe) && !key.is_default(recipe))
      names.push_back(key.name);
  }
  return names;
}

void refuse_language_model_keys(const Recipe& recipe, std::string_view task) {
  for (const Key& key : all_keys()) {
    if (!needs_language_model(key, recipe) || key.is_default(recipe)) continue;
    throw InputError("{}={} applies only to models that generate text, not to {}; remove it",
                     key.name, key.field.print(recipe), task);
  }
}

}  // namespace proa
