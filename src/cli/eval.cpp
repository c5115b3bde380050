#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "core/log.h"
#include "train/trainer.h"

namespace proa {

void run_eval(const RecipeOptions& options) {
  const Recipe recipe = parse_recipe(options.arguments);
  if (recipe.lora_path.empty() && !recipe.output_dir.empty() &&
      recipe.model_name_or_path != recipe.output_dir) {
    inform("scoring {0}; to score what was trained, set model_name_or_path={1}",
           recipe.model_name_or_path, recipe.output_dir);
  }
  const Score score = evaluate(recipe);
  const double perplexity = std::exp(score.loss);
  if (options.json) {
    fmt::print("{}\n", to_json_line({{"eval_loss", score.loss},
                                     {"perplexity", perplexity},
                                     {"trained_tokens", score.trained_tokens}}));
  } else {
    fmt::print("eval loss {:.4f}, perplexity {:.2f}, over {} tokens\n", score.loss, perplexity,
               score.trained_tokens);
  }
}

}  // namespace proa
