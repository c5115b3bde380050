#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "core/log.h"
#include "train/run_folder.h"
#include "train/trainer.h"

namespace proa {

void run_eval(const RecipeOptions& options) {
  Recipe recipe = parse_recipe(options.arguments);
  // A recipe that starts from random weights must not score those in place of its result.
  const bool scores_result = is_run_output(recipe.model_name_or_path, recipe.output_dir);
  recipe.continue_training |= scores_result;
  if (!recipe.continue_training) warn("continue_training is false, so this scores random weights");
  if (recipe.lora_path.empty() && !recipe.output_dir.empty() && !scores_result) {
    inform("scoring {0}; to score what was trained, set model_name_or_path={1}",
           recipe.model_name_or_path, recipe.output_dir);
  }
  const Score score = evaluate(recipe);
  Json line{{"eval_loss", score.loss}};
  std::string text = fmt::format("eval loss {:.4f}", score.loss);
  if (recipe.stage != Stage::dpo) {
    line["perplexity"] = std::exp(score.loss);
    text += fmt::format(", perplexity {:.2f}", std::exp(score.loss));
  }
  for (const auto& [name, value] : score.figures) {
    line[fmt::format("eval_{}", name)] = value;
    text += fmt::format(", {} {:.4f}", name, value);
  }
  line["trained_tokens"] = score.trained_tokens;
  fmt::print("{}\n", options.json ? to_json_line(line)
                                  : fmt::format("{}, over {} tokens", text, score.trained_tokens));
}

}  // namespace proa
