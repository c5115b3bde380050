#include "recipe/recipe.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/strings.h"
#include "recipe/dialect.h"
#include "recipe/inference.h"
#include "recipe/keys.h"
#include "recipe/peer_keys.h"
#include "recipe/resolve.h"

namespace proa {
namespace {

bool is_among(std::span<const std::string> names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

void assign(const Key& key, const Setting& setting, Recipe& recipe) {
  if (setting.nested) {
    throw InputError("{}: {} holds nested values; expected {}", setting.place, key.name,
                     key.field.accepts);
  }
  if (!key.field.parse(setting, recipe)) {
    throw InputError("{}: {} is {}\"{:.80}\"; expected {}", setting.place, key.name,
                     setting.items ? "the list " : "", setting.text, key.field.accepts);
  }
}

Recipe recipe_of(const Translated& translated, std::vector<std::string>* given_keys) {
  Recipe recipe;
  KeyPlaces given;
  std::string passed_over;
  // A peer's value for inference, such as top_p=0, is wrong only in a recipe that samples.
  std::vector<const Setting*> unusable;
  for (const Setting& setting : translated.settings) {
    if (is_among(derived_keys(), setting.key)) continue;
    const Key* key = find_key(setting.key);
    if (is_among(model_config_keys(), setting.key)) {
      if (!setting.text.empty()) recipe.model_config[setting.key] = setting.text;
    } else if (key == nullptr) {
      passed_over += (passed_over.empty() ? "" : ", ") + setting.key;
    } else if (is_null_or(setting, key->means_default)) {
      continue;
    } else if (Recipe trial;
               key->facts.scope == KeyScope::sampling && !key->field.parse(setting, trial)) {
      unusable.push_back(&setting);
    } else {
      assign(*key, setting, recipe);
      given[key->name] = setting.place;
      if (given_keys != nullptr) given_keys->emplace_back(key->name);
    }
  }

  resolve(recipe, given);
  const bool samples = find_key("temperature")->applies_to(recipe) || !recipe.metrics.empty() ||
                       recipe.do_predict || !recipe.predictions_path.empty();
  for (const Setting* setting : unusable) {
    if (samples) assign(*find_key(setting->key), *setting, recipe);
    passed_over += (passed_over.empty() ? "" : ", ") + setting->key;
  }
  finish_translation(translated, recipe);
  if (!passed_over.empty()) inform("These keys have no effect here: {}", passed_over);
  log_differences(translated, recipe);
  return recipe;
}

}  // namespace

ParallelLayout layout_of(const Recipe& recipe) {
  return {.ranks = recipe.nproc,
          .tensor = recipe.tensor_model_parallel_size,
          .splits_sequence = recipe.sequence_parallel,
          .pipeline = recipe.pipeline_model_parallel_size,
          .virtual_stages = recipe.virtual_pipeline_model_parallel_size,
          .context = recipe.context_parallel_size,
          .experts = recipe.expert_model_parallel_size,
          .sharding = recipe.sharding};
}

Recipe with_layout(Recipe recipe, const ParallelLayout& layout) {
  recipe.nproc = layout.ranks;
  recipe.tensor_model_parallel_size = layout.tensor;
  recipe.sequence_parallel = layout.splits_sequence;
  recipe.pipeline_model_parallel_size = layout.pipeline;
  recipe.virtual_pipeline_model_parallel_size = layout.virtual_stages;
  recipe.context_parallel_size = layout.context;
  recipe.expert_model_parallel_size = layout.experts;
  recipe.sharding = layout.sharding;
  return recipe;
}

int64_t data_ranks(const Recipe& recipe) {
  return std::max<int64_t>(recipe.nproc / recipe.tensor_model_parallel_size /
                               recipe.pipeline_model_parallel_size / recipe.context_parallel_size,
                           1);
}

int64_t global_batch_size(const Recipe& recipe) {
  return recipe.per_device_train_batch_size * recipe.gradient_accumulation_steps *
         data_ranks(recipe);
}

bool learns_from_samples(const Recipe& recipe) {
  return recipe.stage == Stage::grpo || (recipe.stage == Stage::kd && recipe.lmbda > 0);
}

bool generates(const Recipe& recipe) {
  return learns_from_samples(recipe) || (recipe.do_eval && !recipe.metrics.empty());
}

bool names_eval_data(const Recipe& recipe) {
  return !recipe.eval_dataset_path.empty() || !recipe.eval_dataset.empty();
}

bool holds_out_rows(const Recipe& recipe) {
  return recipe.val_size > 0 || (recipe.split.size() > 1 && recipe.split[1] > 0);
}

Recipe parse_recipe(std::span<const std::string> arguments, std::vector<std::string>* given_keys) {
  return recipe_of(translate(read_settings(arguments)), given_keys);
}

InferenceRecipe parse_inference_recipe(std::span<const std::string> arguments) {
  InferenceRecipe result;
  std::vector<Setting> others;
  // Training reads these keys too, with other defaults.
  const std::vector<std::string> options = split_list(
      "default_system infer_dtype temperature top_p top_k min_p repetition_penalty max_new_tokens "
      "do_sample",
      ' ');
  for (Setting& setting : read_settings(arguments)) {
    const std::string key = setting.key;
    if (!is_among(inference_keys(), key) && !is_among(options, key)) {
      others.push_back(std::move(setting));
      continue;
    }
    std::erase_if(result.options, [&](const Setting& earlier) { return earlier.key == key; });
    if (!setting.text.empty()) result.options.push_back(std::move(setting));
  }
  const Translated translated = translate(std::move(others));
  result.recipe = recipe_of(translated, nullptr);
  for (const Setting& setting : translated.settings) {
    if (setting.overrides && !setting.text.empty() && find_key(setting.key) != nullptr)
      result.typed_keys.push_back(setting.key);
  }
  return result;
}

}  // namespace proa
