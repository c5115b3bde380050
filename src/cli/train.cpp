#include <csignal>
#include <cstdio>

#include "cli/commands.h"
#include "core/error.h"
#include "train/trainer.h"

namespace proa {
namespace {

volatile std::sig_atomic_t interrupted = 0;

// The first signal lets the step finish and be saved. A second one ends the process at once.
void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { interrupted = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

}  // namespace

void run_train(const RecipeOptions& options) {
  const Recipe recipe = parse_recipe(options.arguments);
  if (!recipe.do_train) {
    if (!recipe.do_eval)
      throw InputError("do_train and do_eval are both false; there is nothing to do");
    return run_eval(options);
  }
  TrainingHooks hooks{.should_stop = [] { return interrupted != 0; },
                      .on_first_step = catch_interrupts};
  if (options.json) {
    hooks.on_metrics = [](const Json& line) {
      fmt::print("{}\n", to_json_line(line));
      std::fflush(stdout);
    };
  }
  train(recipe, hooks);
}

}  // namespace proa
