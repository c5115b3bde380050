// `proa train`: runs a recipe in this process, or launches its ranks.
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <optional>

#include "apps/cli/commands.h"
#include "apps/cli/eval.h"
#include "apps/cli/interrupts.h"
#include "core/error.h"
#include "core/files.h"
#include "core/quiet.h"
#include "engine/distributed/comm/launch.h"
#include "engine/distributed/comm/mpi.h"
#include "recipe/settings.h"
#include "train/predict.h"
#include "train/reply_metrics.h"

namespace proa {
namespace {

// Each rank reads the recipe again, and would find this process's standard input empty.
std::string as_ranks_see_it(const std::string& recipe_file) {
  std::error_code unknown;
  const fs::path file = fs::canonical(recipe_file, unknown);
  if (!fs::is_regular_file(file, unknown))
    throw InputError("{}: several ranks cannot read one pipe; save it as a file", recipe_file);
  return file;
}

// Does what do_predict asks. The process that launched the ranks does it, or else the first rank.
void print_predictions(Recipe recipe, bool as_json) {
  if (!recipe.do_predict || launched_rank() > 0 || was_launched_by_proa()) return;
  if (recipe.do_train) {
    for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, SIG_DFL);  // Nothing is unsaved.
    recipe.model_name_or_path = recipe.output_dir;
    recipe.lora_path.clear();
    recipe.create_new_adapter = false;
    recipe.continue_training = true;
  }
  Evaluation result;
  result.loss = NAN;
  add_reply_summary(predict_replies(recipe, /*adds_base=*/false), result);
  print_evaluation(result, as_json);
}

}  // namespace

void run_train(const RecipeOptions& options) {
  std::vector<std::string> arguments(options.arguments.begin(), options.arguments.end());
  if (launched_ranks() > 0) arguments.push_back(fmt::format("nproc={}", launched_ranks()));
  std::optional<Quiet> quiet;  // The parent has given the recipe's notices.
  if (was_launched_by_proa()) quiet.emplace();
  std::vector<std::string> given_keys;
  Recipe recipe = take_recipe(arguments, &given_keys);
  quiet.reset();
  if (recipe.do_predict && !names_eval_data(recipe) && !holds_out_rows(recipe))
    throw InputError("do_predict has no rows to answer; set eval_dataset_path or val_size");
  if (!recipe.do_train) {
    if (recipe.do_predict) return print_predictions(recipe, options.json);
    if (!recipe.do_eval)
      throw InputError("do_train and do_eval are both false; there is nothing to do");
    return launched_rank() == 0 ? run_eval(options) : void();
  }
  TrainingHooks hooks{.should_stop = is_interrupted, .on_first_step = catch_interrupts};
  if (options.json) hooks.on_metrics = print_line;
  recipe = with_model_defaults(recipe, given_keys);
  check_before_launch(recipe);
  if (recipe.nproc > 1 && launched_ranks() == 0) {
    std::vector<std::string> words{"train"};
    if (options.json) words.emplace_back("--json");
    if (starts_with_file(arguments)) arguments[0] = as_ranks_see_it(arguments[0]);
    words.insert(words.end(), arguments.begin(), arguments.end());
    if (const int status = launch(static_cast<int>(recipe.nproc), words); status != 0)
      std::exit(status);
  } else if (recipe.nproc == 1) {
    train(recipe, hooks);
  } else {
    MpiSession session{std::chrono::seconds(recipe.ddp_timeout)};
    train(recipe, hooks, &session.world());
  }
  print_predictions(recipe, options.json);
}

}  // namespace proa
