#include "apps/cli/named_model.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/owned_folder.h"
#include "io/gguf/folder.h"
#include "models/adapter.h"
#include "models/source.h"
#include "recipe/fields.h"
#include "recipe/settings.h"
#include "train/checkpoint/run_files.h"
#include "train/checkpoint/run_folder.h"

namespace proa {
namespace {

bool names_model(const std::string& word) {
  std::error_code unreadable;
  if (names_gguf_file(word) && word.find('=') == word.npos) return true;
  if (fs::exists(word, unreadable)) return fs::is_directory(word, unreadable);
  return word.find('=') == word.npos && std::ranges::count(word, '/') == 1 && !is_yaml_name(word);
}

// The recipe of the run that wrote a model or a checkpoint, if any. Other tools write a recipe.yaml
// too.
fs::path recipe_behind(const fs::path& model) {
  const fs::path run = fs::exists(model / kStateFile) ? model / ".." : model;
  const bool is_run = fs::exists(run / kRunFile) || fs::exists(run / kManifestFile);
  return is_run && fs::exists(run / kRecipeFile) ? run / kRecipeFile : fs::path();
}

// The run's relative paths start where it did, unless it has since been moved from there.
CommandLine data_paths_of(const fs::path& recipe) {
  const fs::path run = recipe.parent_path();
  const fs::path start = run / Config::read_if_present(run / kRunFile).text("started_in", "");
  std::error_code absent;
  if (start == run / "" || fs::equivalent(start, ".", absent)) return {};
  CommandLine words;
  for (const Setting& setting : read_settings(CommandLine{recipe})) {
    const bool is_list = setting.key == "train_dataset_path" || setting.key == "eval_dataset_path";
    if (setting.text.empty() ||
        (!is_list && setting.key != "dataset_dir" && setting.key != "media_dir"))
      continue;
    std::vector<std::string> paths =
        is_list ? setting.items.value_or(split_list(setting.text)) : std::vector{setting.text};
    for (std::string& path : paths) {
      if (fs::exists(start / path, absent)) path = fs::proximate(start / path);
      if (is_list) path = yaml_string(path);
    }
    words.push_back(is_list ? fmt::format("{}=[{}]", setting.key, fmt::join(paths, ","))
                            : setting.key + "=" + paths[0]);
  }
  return words;
}

// The stage that a recipe's file or arguments set last, in lower case.
std::string stage_in(std::span<const std::string> words) {
  std::string stage;
  for (const Setting& each : read_settings(words)) {
    if (each.key == "stage") stage = lower_case(each.text);
  }
  return stage;
}

// The run's recipe says how rows are read. Other rows replace all that it says of its own.
CommandLine recorded_evaluation(const fs::path& recipe, const CommandLine& arguments) {
  CommandLine words{recipe, "output_dir=" + recipe.parent_path().string(),
                    "lora_path=", "load_best_model_at_end=", "early_stopping_patience="};
  std::ranges::copy(data_paths_of(recipe), std::back_inserter(words));
  if (std::ranges::any_of(arguments, [](const std::string& word) {
        return word.starts_with("eval_dataset_path=") || word.starts_with("eval_dataset=");
      }))
    words.insert(words.end(), {"val_size=", "eval_dataset_type=", "eval_iters=", "max_samples=",
                               "columns=", "encoding="});
  // Another stage scores the result by its own loss.
  if (const std::string stage = stage_in(std::span(arguments).subspan(1));
      !stage.empty() && stage != stage_in(CommandLine{recipe})) {
    words.insert(words.end(), {"loss_type=", "beta=", "sft_loss_ratio=", "reward_funcs=",
                               "reward_weights=", "teacher_model_name_or_path="});
  }
  return words;
}

}  // namespace

CommandLine with_named_model(std::string_view command, CommandLine arguments) {
  if (arguments.empty() || !names_model(arguments[0])) return arguments;
  const std::string model = arguments[0];
  if (command == "train" || command == "merge") {
    if (!fs::is_directory(model)) return arguments;
    const fs::path recipe = command == "train" ? recipe_behind(model) : "";
    throw InputError("{} is a folder, not a recipe; set {}={}{}", model,
                     command == "train" ? "model_name_or_path" : "model_path_list", model,
                     recipe.empty() ? "" : ", or go on with its run by naming " + recipe.string());
  }
  CommandLine before;
  if (command == "export" && fs::is_directory(model)) before = {"output_dir=" + model};
  if (const fs::path recipe = recipe_behind(model); command == "eval" && !recipe.empty())
    before = recorded_evaluation(recipe, arguments);
  arguments[0] = "model_name_or_path=" + model;
  arguments.insert(arguments.begin(), before.begin(), before.end());
  return arguments;
}

void use_result_of_run(Recipe& recipe) {
  const fs::path run = recipe.output_dir;
  if (run.empty() || !recipe.lora_path.empty() || is_run_output(recipe.model_name_or_path, run))
    return;
  const bool has_adapter = fs::exists(run / kAdapterConfigFile);
  if (!has_adapter && !fs::exists(run / "config.json")) {
    throw InputError(
        "output_dir: {} holds no finished run; set lora_path to an adapter or checkpoint, or "
        "remove output_dir",
        run.string());
  }
  // The recipe's base may have changed since, which only the adapter's record can tell.
  if (has_adapter && is_recorded_base(recipe.model_name_or_path, run))
    recipe.model_name_or_path.clear();
  (has_adapter ? recipe.lora_path : recipe.model_name_or_path) = run;
}

}  // namespace proa
