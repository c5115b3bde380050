// `proa eval`: scores a model on a recipe's evaluation data.
#include "apps/cli/eval.h"

#include <fmt/ranges.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "apps/cli/commands.h"
#include "core/log.h"
#include "core/terminal.h"
#include "train/checkpoint/run_folder.h"
#include "train/train.h"

namespace proa {

void print_evaluation(const Evaluation& score, bool as_json) {
  Json line = Json::object();
  std::vector<std::string> parts;
  const bool has_loss = !std::isnan(score.loss);
  if (has_loss) {
    line["eval_loss"] = score.loss;
    parts.push_back(fmt::format("eval loss {:.4f}", score.loss));
  }
  if (score.perplexity) {
    line["perplexity"] = *score.perplexity;
    parts.push_back(fmt::format("perplexity {:.2f}", *score.perplexity));
  }
  const Json reports = score.reports ? *score.reports : Json::object();
  for (const auto& [name, value] : score.metrics) {
    line[fmt::format("eval_{}", name)] = value;
    const bool is_in_table =
        reports.contains("replies") && reports["replies"]["metrics"].contains(name);
    if (!is_in_table) parts.push_back(fmt::format("{} {:.4f}", name, value));
  }
  if (has_loss) {
    line["trained_tokens"] = score.trained_tokens;
    parts.push_back(fmt::format("over {} {}", score.trained_tokens, score.unit));
  }
  line.update(reports);
  if (as_json) return print_text("{}\n", to_json_line(line));
  if (!parts.empty()) print_text("{}\n", fmt::join(parts, ", "));
  if (!score.table.empty()) print_text("{}\n", score.table);
}

void run_eval(const RecipeOptions& options) {
  Recipe recipe = take_recipe(options.arguments);
  // A recipe that starts from random weights must not score those in place of its result.
  const bool scores_result = is_run_output(recipe.model_name_or_path, recipe.output_dir);
  recipe.continue_training |= scores_result;
  if (!recipe.continue_training) warn("continue_training is false, so this scores random weights");
  if (recipe.lora_path.empty() && !recipe.output_dir.empty() && !scores_result) {
    inform("scoring {0}; to score what was trained, set model_name_or_path={1}",
           recipe.model_name_or_path, recipe.output_dir);
  }
  if (options.by_row) return evaluate_rows(recipe, print_line);

  print_evaluation(evaluate(recipe), options.json);
}

}  // namespace proa
