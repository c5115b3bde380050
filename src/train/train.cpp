#include "train/train.h"

#include <algorithm>

#include "engine/compiler/evaluate.h"
#include "io/tables/rows.h"
#include "models/families/registry.h"
#include "models/layouts.h"
#include "recipe/keys.h"
#include "train/caller.h"
#include "train/checkpoint/run_folder.h"
#include "train/loop.h"
#include "train/plan/auto_layout.h"
#include "train/precision.h"

namespace proa {

Recipe with_model_defaults(Recipe recipe, std::span<const std::string> given_keys) {
  const auto settles_it = [](const std::string& name) {
    const Key* key = find_key(name);
    return name == "fine_tuning" || (key != nullptr && key->facts.scope == KeyScope::lora);
  };
  const bool is_settled = std::ranges::any_of(given_keys, settles_it);
  if (recipe.model_name_or_path.empty() || (is_settled && !recipe.takes_models_router_loss))
    return recipe;
  const fs::path folder = resolve_model(recipe.model_name_or_path, ModelParts::config);
  const Config config = Config::read_if_present(folder / "config.json");
  const Family* family = find_family(config);
  if (!is_settled && family != nullptr && !family->does(Task::text_generation))
    recipe.fine_tuning = FineTuning::full;
  if (recipe.takes_models_router_loss) {
    const Config text = config.has("text_config") ? config.object("text_config") : config;
    recipe.router_aux_loss_coef = text.number("router_aux_loss_coef", 0);
  }
  return recipe;
}

void check_before_launch(const Recipe& recipe) {
  if (recipe.output_dir.empty())
    throw InputError("there is nowhere to write the run; set output_dir");
  // A missing file should not wait for the weights' download.
  for (const std::string& path : recipe.train_dataset_path) {
    if (std::error_code unknown; !fs::exists(path, unknown) && has_row_extension(path))
      read_file(path);
  }
  const Job job(recipe, recipe.lora_path.empty() ? ModelParts::config : ModelParts::all);
  check_layout(recipe.parallel_auto ? ParallelLayout{recipe.nproc} : layout_of(recipe),
               job.source.spec());
  if (recipe.nproc > 1 && is_eager())
    throw InputError("PROA_EAGER works on one rank only; unset it, or set nproc=1");
}

void train(const Recipe& given, TrainingHooks hooks, Group* world, Extensions extensions) {
  if (const Ask ask = connect_to_caller()) serve_caller(ask, given, hooks, extensions);
  const Recipe recipe =
      with_chosen_layout(with_resumed_precision(with_named_checkpoint(given)), world);
  ProcessGroup group(layout_of(recipe), world != nullptr ? world->rank() : 0, world);
  // The first rank downloads and tokenizes, and the others find that in the caches.
  if (!group.leads()) group.wait_for_all();
  Trainer trainer(recipe, group, std::move(extensions));
  if (group.leads()) group.wait_for_all();
  hooks.on_open(trainer);
  run_to_end(trainer, hooks);
}

}  // namespace proa
