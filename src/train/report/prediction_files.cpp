#include "train/report/prediction_files.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/log.h"
#include "score/predictions.h"
#include "train/checkpoint/run_files.h"

namespace proa {
namespace {

// These have LLaMA-Factory's names.
constexpr const char* kPredictionsFile = "generated_predictions.jsonl";
constexpr const char* kPredictResultsFile = "predict_results.json";

// The folder is locked only for this moment, so that a run in it may start meanwhile.
void use_output_folder(const Recipe& recipe, const std::function<void(OwnedFolder&)>& use) {
  OwnedFolder folder(recipe.output_dir, "output_dir");
  if (!folder.had_manifest()) claim_earlier_run(folder);
  use(folder);
}

std::string results_of(std::span<const Json> lines) {
  const Json summary = summarize_predictions(lines);
  Json results{{"predict_samples", lines.size()}};
  for (const auto& [name, metric] : summary["metrics"].items())
    results["predict_" + name] = metric["mean"];
  return results.dump(2) + "\n";
}

}  // namespace

PredictionFiles::PredictionFiles(const Recipe& recipe) : recipe_(recipe) {
  if (!recipe.predictions_path.empty()) {
    named_.emplace("predictions_path", recipe.predictions_path, NewOutput::Kind::file);
  } else if (recipe.do_predict && recipe.output_dir.empty()) {
    throw InputError("do_predict has nowhere to write; set output_dir or predictions_path");
  } else if (recipe.do_predict) {
    use_output_folder(recipe, [](const OwnedFolder& folder) {
      for (const char* name : {kPredictionsFile, kPredictResultsFile}) folder.require_free(name);
    });
  }
}

void PredictionFiles::write(std::span<const Json> lines) {
  std::string text;
  for (const Json& line : lines) text += to_json_line(line) + "\n";
  if (named_) {
    write_file(named_->path(), text);
    named_->commit();
    return inform("wrote the predictions to {}", recipe_.predictions_path);
  }
  if (recipe_.output_dir.empty()) return inform("to keep each reply, set predictions_path");
  try {
    use_output_folder(recipe_, [&](OwnedFolder& folder) {
      folder.write(kPredictionsFile, text);
      if (recipe_.do_predict) folder.write(kPredictResultsFile, results_of(lines));
      inform("wrote the predictions to {}", (folder.path() / kPredictionsFile).string());
    });
  } catch (const std::runtime_error& error) {
    // The scores are still worth having if a run holds the folder, or it is read-only.
    if (recipe_.do_predict) throw;
    warn("the predictions are not kept, unless you set predictions_path: {}", error.what());
  }
}

}  // namespace proa
