// The parts of the table of keys. Each row is {name, field, meaning, {scope, identifies}, shown
// default, peers' default}. A key of the data does not identify a run by itself, because the
// checksum of the data does.
#pragma once

#include "recipe/keys.h"

namespace proa::tables {

using R = Recipe;
using enum KeyScope;
using enum Identifies;

inline constexpr Range kPositive{.excludes_low = true};
inline constexpr Range kFraction{.high = 1};
inline constexpr Range kBelowOne{.high = 1, .excludes_high = true};

// Each returns the keys under one heading.
std::vector<Key> model_keys();
std::vector<Key> lora_keys();
std::vector<Key> method_keys();
std::vector<Key> preference_keys();
std::vector<Key> reinforcement_keys();
std::vector<Key> distillation_keys();
std::vector<Key> sampling_keys();
std::vector<Key> scoring_keys();
std::vector<Key> data_keys();
std::vector<Key> run_keys();
std::vector<Key> optimizer_keys();
std::vector<Key> muon_keys();
std::vector<Key> expert_keys();
std::vector<Key> output_keys();
std::vector<Key> export_keys();
std::vector<Key> pruning_keys();
std::vector<Key> merge_keys();
std::vector<Key> engine_keys();
std::vector<Key> parallel_keys();

}  // namespace proa::tables
