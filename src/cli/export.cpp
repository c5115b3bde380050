#include "convert/export.h"

#include "cli/commands.h"
#include "convert/gguf_export.h"
#include "core/log.h"
#include "core/strings.h"
#include "models/adapter.h"
#include "train/job.h"
#include "train/run_folder.h"

namespace proa {
namespace {

GgufType gguf_type(QuantType type) {
  switch (type) {
    case QuantType::q8_0: return GgufType::q8_0;
    case QuantType::q4_0: return GgufType::q4_0;
    case QuantType::q4_k: return GgufType::q4_k;
    default: return GgufType::f16;
  }
}

}  // namespace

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
  std::string result = recipe.export_path;
  if (recipe.export_format == ExportFormat::gguf) {
    const fs::path file = export_gguf(job.source, job.tokenizer_folder(), job.chat_template(),
                                      gguf_type(recipe.quant_type), recipe.export_path);
    result = fmt::format("{} ({})", file.string(),
                         format_bytes(static_cast<int64_t>(fs::file_size(file))));
  } else {
    export_model(job.source, job.tokenizer_folder(), job.chat_template(), recipe.export_path);
  }
  inform("wrote {}{} to {}", job.source.name,
         job.source.adapter.empty() ? "" : " merged with " + job.source.adapter.string(), result);
}

}  // namespace proa
