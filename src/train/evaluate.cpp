// `proa eval`: scoring a model that is not being trained.
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/log.h"
#include "train/compile_options.h"
#include "train/job.h"
#include "train/plan/plan.h"
#include "train/predict.h"
#include "train/reply_metrics.h"
#include "train/scoring.h"
#include "train/train.h"

namespace proa {
namespace {

using ScorerUse = std::function<void(BatchRunner&, const ObjectiveKind&, const Dataset&)>;

void with_scorer(const Recipe& given, const ScorerUse& use) {
  const Recipe recipe = with_scoring_precision(given);
  Job job = open_job(recipe);
  const Dataset data = job.eval_data();
  const Model model(job.source, weights_of(recipe));
  const std::unique_ptr<Objective> objective = make_objective(recipe, model, data.example_count());
  const CompileOptions options = compile_options(recipe, model);
  Workload workload;
  workload.add_evaluation(recipe, data, model.network.spec());
  const int64_t tokens = choose_scoring_tokens(recipe, options, model, workload);
  if (const std::optional<Companion> companion = objective->companion()) {
    with_companion(*companion->source, recipe, *objective, tokens, workload.eval_pattern(),
                   ProcessGroup::alone(), [&](BatchRunner& runner) {
                     precompute_companion(runner, job.objective(), data);
                   });
  }
  model.initialize(recipe.seed);
  fill_working_copies(options);
  std::optional<Generator> generator;
  if (learns_from_samples(recipe))
    generator.emplace(recipe, model, job.tokenizer_folder(), options, workload.generation);
  objective->attach(
      {{&data}, generator ? &*generator : nullptr, {}, &options, &ProcessGroup::alone()});
  BatchRunner runner(model.network, *objective, std::nullopt, options, tokens,
                     workload.eval_pattern());
  ObjectiveKind kind = job.objective();
  kind.has_row_reports &= !predicts_tokens(model.network.spec().head.task);
  use(runner, kind, data);
}

Score finite(Score score) {
  if (!std::isfinite(score.loss))
    throw Error("the loss is not finite ({}); check the model's weights", score.loss);
  return score;
}

Json with_place(const Dataset& data, int64_t row, const Json& report) {
  Json line;
  data.for_each_piece(row,
                      [&](const Corpus::Piece& piece) { line.emplace("place", piece.place()); });
  line.update(report);
  return line;
}

Evaluation evaluate_loss(const Recipe& recipe) {
  Evaluation result;
  with_scorer(recipe, [&](BatchRunner& runner, const ObjectiveKind& kind, const Dataset& data) {
    result = {
        finite(*score_all(runner, kind, data)), {}, kind.has_row_reports ? "labels" : "tokens"};
    if (kind.has_perplexity) result.perplexity = std::exp(result.loss);
  });
  return result;
}

}  // namespace

Evaluation evaluate(const Recipe& recipe) {
  if (!wants_predictions(recipe)) return evaluate_loss(recipe);
  const std::vector<Json> predictions = predict_replies(recipe, /*adds_base=*/true);
  const auto has_reference = [](const Json& line) { return !line["label"].is_null(); };
  Evaluation result;
  result.loss = NAN;
  try {
    if (learns_from_samples(recipe) || std::ranges::any_of(predictions, has_reference))
      result = evaluate_loss(recipe);
  } catch (const InputError& error) {  // Rows can serve as prompts, and yet not as the stage's.
    inform("there is no loss: {}", error.what());
  }
  add_reply_summary(predictions, result);
  return result;
}

void evaluate_rows(const Recipe& recipe, const std::function<void(const Json&)>& visit) {
  if (!recipe.metrics.empty()) return stream_predictions(recipe, visit);
  with_scorer(recipe, [&](BatchRunner& runner, const ObjectiveKind& kind, const Dataset& data) {
    if (kind.has_row_reports) {
      score_all(runner, kind, data, {}, [&](const Score& score) {
        finite(score);
        for (int64_t row = 0; row < data.size(); ++row)
          visit(with_place(data, row, score.row_report(row)));
      });
      return;
    }
    for (int64_t row = 0; row < data.size(); ++row) {
      const std::vector<Example> examples =
          runner.objective().examples_for(0, data.examples_of({&row, 1}));
      const Score score = finite(*runner.run(pointers_to(examples), 0));
      Json report{{"loss", score.loss}, {"trained_tokens", score.trained_tokens}};
      for (const auto& [name, value] : score.metrics) report[name] = value;
      visit(with_place(data, row, report));
    }
  });
}

}  // namespace proa
