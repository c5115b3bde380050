#include "convert/export.h"

#include "cli/commands.h"
#include "core/log.h"
#include "models/adapter.h"
#include "train/job.h"
#include "train/run_folder.h"

namespace proa {

void run_export(const RecipeOptions& options) {
  Recipe recipe = parse_recipe(options.arguments);
  // A training recipe exports its own result, as in PaddleFormers.
  const fs::path run = recipe.output_dir;
  if (!run.empty() && recipe.lora_path.empty() && !is_run_output(recipe.model_name_or_path, run)) {
    const bool has_adapter = fs::exists(run / kAdapterConfigFile);
    if (!has_adapter && !fs::exists(run / "config.json")) {
      throw InputError(
          "output_dir: {} holds no finished run; set lora_path to the adapter or checkpoint to "
          "merge",
          run.string());
    }
    (has_adapter ? recipe.lora_path : recipe.model_name_or_path) = run;
  }
  if (recipe.export_path.empty()) {
    if (run.empty()) throw InputError("there is nowhere to write the model; set export_path");
    recipe.export_path = run / "export";
  }
  Job job(recipe, ModelParts::all);
  export_model(job.source, job.tokenizer_folder(), job.chat_template(), recipe.export_path);
  inform("wrote {}{} to {}", job.source.name,
         job.source.adapter.empty() ? "" : " merged with " + job.source.adapter.string(),
         recipe.export_path);
}

}  // namespace proa
