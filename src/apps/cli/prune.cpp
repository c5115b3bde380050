// `proa prune`: writes a smaller model, and compares it with the original.
#include "prune/prune.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "apps/cli/commands.h"
#include "apps/cli/named_model.h"
#include "core/log.h"
#include "core/strings.h"

namespace proa {
namespace {

Json json_of(const ModelFigures& figures) {
  Json line{{"parameters", figures.parameters},
            {"bytes", figures.bytes},
            {"tokens_per_second", figures.tokens_per_second},
            {"loss", figures.score.loss}};
  for (const auto& [name, value] : figures.score.metrics) line[std::string(name)] = value;
  return line;
}

void print_comparison(const PruningReport& report) {
  const auto row = [](std::string_view name, const auto& before, const auto& after) {
    fmt::print("{:<20}{:>12}{:>12}\n", name, before, after);
  };
  const auto rounded = [](double value) { return fmt::format("{:.4f}", value); };
  const ModelFigures& before = report.before;
  const ModelFigures& after = report.after;
  row("", "before", "after");
  row("parameters", before.parameters, after.parameters);
  row("size", format_bytes(before.bytes), format_bytes(after.bytes));
  row("tokens/s", std::lround(before.tokens_per_second), std::lround(after.tokens_per_second));
  row("loss", rounded(before.score.loss), rounded(after.score.loss));
  for (size_t i = 0; const auto& [name, value] : before.score.metrics)
    row(name, rounded(value), rounded(after.score.metrics[i++].second));
  Shape layers;
  for (const Json& each : *report.kept) layers.push_back(each["layer"]);
  fmt::print("kept layers {}\n", fmt::join(layers, " "));
  inform("measured on {} tokens of {}", before.score.tokens,
         report.has_eval_data ? "the evaluation data"
                              : "the calibration data; set eval_dataset_path for other rows");
}

}  // namespace

void run_prune(const RecipeOptions& options) {
  Recipe recipe = take_recipe(options.arguments);
  use_result_of_run(recipe);
  if (recipe.export_path.empty())
    throw InputError("there is nowhere to write the model; set export_path");
  const PruningReport report = prune(recipe);
  inform("wrote {}", recipe.export_path);
  if (!options.json) return print_comparison(report);
  print_line({{"path", recipe.export_path},
              {"tokens", report.before.score.tokens},
              {"before", json_of(report.before)},
              {"after", json_of(report.after)},
              {"kept", *report.kept}});
}

}  // namespace proa
