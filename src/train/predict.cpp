#include "train/predict.h"

#include <nlohmann/json.hpp>

#include "core/log.h"
#include "engine/check/choose.h"
#include "recipe/fields.h"
#include "recipe/settings.h"
#include "score/predictions.h"
#include "train/checkpoint/checkpoint_state.h"
#include "train/checkpoint/run_files.h"
#include "train/compile_options.h"
#include "train/job.h"
#include "train/precision.h"
#include "train/reply_metrics.h"
#include "train/report/prediction_files.h"

namespace proa {
namespace {

constexpr int64_t kFirstStreamed = 4, kMostStreamed = 256;

void with_reply_metrics(const Job& job, const Model& model, const Dataset& prompts,
                        const std::function<void(ReplyMetrics&)>& use) {
  const CompileOptions options = compile_options(job.recipe, model);
  Generator generator(job.recipe, model, job.tokenizer_folder(), options,
                      {prompts.survey().longest_input, prompts.size()});
  ReplyMetrics metrics(job.recipe, generator, prompts);
  model.initialize(job.recipe.seed);
  fill_working_copies(options);
  use(metrics);
}

std::vector<Json> predictions_by(const Job& job, const Model& model, const Dataset& prompts) {
  std::vector<Json> lines;
  with_reply_metrics(job, model, prompts,
                     [&](ReplyMetrics& metrics) { lines = metrics.predict_all().value(); });
  return lines;
}

// The model that a run of full tuning started from, which its folder records.
std::unique_ptr<Model> start_of_run(const ModelSource& tuned) {
  const fs::path run = fs::exists(tuned.folder / kStateFile) ? tuned.folder / ".." : tuned.folder;
  if (!fs::exists(run / kRunFile) || !fs::exists(run / kRecipeFile)) return nullptr;
  std::map<std::string, std::string> settings;
  for (const Setting& each : read_settings(std::vector<std::string>{run / kRecipeFile}))
    settings[each.key] = each.text;
  if (parse_flag(settings["continue_training"]) == false) return nullptr;

  const Config record = Config::read(run / kRunFile);
  const std::string& name = settings["model_name_or_path"];
  const fs::path as_then = run / record.text("started_in", "") / name;
  ModelSource source = locate_model(fs::is_directory(as_then) ? as_then.string() : name,
                                    /*adapter=*/"", ModelParts::all);
  source.least_image_pixels = tuned.least_image_pixels;
  source.shows_images = tuned.shows_images;
  source.most_image_pixels = tuned.most_image_pixels;
  if (const int64_t own = source.spec().vocabulary; own < tuned.spec().vocabulary)
    source.new_tokens = {own, tuned.spec().vocabulary};
  auto base = std::make_unique<Model>(source, Weights::stored);
  if (base->fingerprint() != record.object("identity").text("model_fingerprint", ""))
    throw InputError("{} is no longer the model that the run started from", name);
  return base;
}

std::unique_ptr<Model> base_of(const ModelSource& tuned) {
  if (!tuned.adapter.empty())
    return std::make_unique<Model>(tuned.without_adapter(), Weights::stored);
  try {
    return start_of_run(tuned);
  } catch (const Error& error) {
    warn("there is no comparison with the base: {}", error.what());
    return nullptr;
  }
}

}  // namespace

bool wants_predictions(const Recipe& recipe) {
  return !recipe.metrics.empty() || recipe.do_predict || !recipe.predictions_path.empty();
}

std::vector<Json> predict_replies(const Recipe& recipe, bool adds_base) {
  Job job = open_job(with_scoring_precision(recipe));
  job.source.require_generation("generating replies");
  const Dataset prompts = job.eval_prompts();
  PredictionFiles files(recipe);
  std::vector<Json> lines = predictions_by(job, Model(job.source, weights_of(recipe)), prompts);
  const bool compares = adds_base && !recipe.metrics.empty() && recipe.continue_training;
  if (const std::unique_ptr<Model> base = compares ? base_of(job.source) : nullptr) {
    inform("answering the same rows with the base, {}", base->source.name);
    add_base_predictions(lines, predictions_by(job, *base, prompts));
  }
  files.write(lines);
  return lines;
}

void stream_predictions(const Recipe& recipe, const std::function<void(const Json&)>& visit) {
  Job job = open_job(with_scoring_precision(recipe));
  job.source.require_generation("generating replies");
  const Dataset prompts = job.eval_prompts();
  const Model model(job.source, weights_of(recipe));
  with_reply_metrics(job, model, prompts, [&](ReplyMetrics& metrics) {
    for (int64_t first = 0, end = 0; first < prompts.size(); first = end) {
      end = std::min(first + std::clamp(first, kFirstStreamed, kMostStreamed), prompts.size());
      std::ranges::for_each(metrics.predict(first, end).value(), visit);
    }
  });
}

Recipe with_scoring_precision(Recipe recipe) {
  if (!precision_in(recipe) && choose_device(recipe.device).uses_host_memory()) recipe.bf16 = false;
  return recipe;
}

}  // namespace proa
