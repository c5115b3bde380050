#include "prune/prune.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "convert/export.h"
#include "core/clock.h"
#include "core/log.h"
#include "data/mixing.h"
#include "data/sample.h"
#include "engine/check/choose.h"
#include "models/companions.h"
#include "prune/config.h"
#include "prune/importance.h"
#include "prune/weights.h"
#include "train/compile_options.h"
#include "train/job.h"
#include "train/precision.h"

namespace proa {
namespace {

constexpr int64_t kMicroBatchTokens = 512;
constexpr int64_t kMeasuredLabels = 2048;
constexpr int kMostTimings = 10;
constexpr double kTimingSeconds = 2;

// The rows are shuffled, so that the first few are from all over the data too.
std::vector<Example> labelled_sample(const Dataset& data, int64_t tokens) {
  std::vector<Example> all = sample_of(data, tokens), rows;
  for (const int64_t index : permutation(std::ssize(all), 0)) {
    if (trained_tokens(all[index]) > 0) rows.push_back(std::move(all[index]));
  }
  if (!rows.empty()) return rows;
  throw InputError(
      "the first {} tokens of the data have no reply or label to measure the loss on; give rows "
      "that do, or raise calibration_tokens",
      tokens);
}

// A model, ready to be scored by the loss that its task is trained with.
class ScoredModel {
 public:
  ScoredModel(const ModelSource& source, const Recipe& recipe, int64_t most_rows)
      : model(source, Weights::stored), recipe_(recipe), options_(compile_options(recipe, model)) {
    if (recipe.stage != Stage::rm) recipe_.stage = Stage::sft;
    objective = make_objective(recipe_, model, std::max(most_rows, GatedModel::kRowsAtOnce));
    options_.recompute.blocks = static_cast<int>(model.network.blocks().size());
    model.initialize(recipe.seed);
    fill_working_copies(options_);
  }

  std::unique_ptr<BatchRunner> runner_for(Objective& each) const {
    const int64_t tokens =
        recipe_.micro_batch_tokens > 0 ? recipe_.micro_batch_tokens : kMicroBatchTokens;
    return std::make_unique<BatchRunner>(model.network, each, std::nullopt, options_, tokens,
                                         AttentionPattern());
  }

  // The speed is the best of a few runs of the first rows, once their programs are compiled.
  ModelFigures measure(Rows rows) const {
    ModelFigures figures;
    for (const Parameter& parameter : model.network.parameters)
      figures.parameters += parameter.is_buffer ? 0 : element_count(parameter.shape);
    for (const SavedTensor& tensor : model.merged_files(false).tensors)
      figures.bytes += tensor.type.bytes();
    const std::unique_ptr<BatchRunner> runner = runner_for(*objective);
    figures.score = *runner->run(rows, 0);
    figures.score.row_report = nullptr;
    size_t count = 0;
    for (int64_t tokens = 0; count < rows.size() && tokens < 2 * kMicroBatchTokens;)
      tokens += input_length(*rows[count++]);
    const int64_t tokens = runner->run(rows.first(count), 0)->tokens;
    const Stopwatch all;
    for (int round = 0; round < kMostTimings && all.seconds() < kTimingSeconds; ++round) {
      const Stopwatch one;
      runner->run(rows.first(count), 0);
      figures.tokens_per_second = std::max(figures.tokens_per_second, tokens / one.seconds());
    }
    return figures;
  }

  const Model model;
  std::unique_ptr<Objective> objective;

 private:
  Recipe recipe_;
  CompileOptions options_;
};

Json record_of(const KeptParts& kept) {
  static const std::map<Units::Kind, const char*> names{{Units::Kind::heads, "heads"},
                                                        {Units::Kind::channels, "channels"},
                                                        {Units::Kind::experts, "experts"}};
  Json layers = Json::array();
  for (const int64_t index : kept.layers) {
    Json layer{{"layer", index}};
    for (const auto& [units, indices] : kept.units) {
      if (units->block == index) layer[names.at(units->kind)] = indices;
    }
    layers.push_back(std::move(layer));
  }
  return layers;
}

void write_pruned(const Model& model, const KeptParts& kept, const PrunedSizes& sizes,
                  int64_t shard_bytes, const fs::path& folder) {
  ModelFiles files = model.merged_files(false, true);
  write_model_weights(folder, pruned_tensors(model, std::move(files.tensors), kept), shard_bytes);
  files.write_config(folder);
  const fs::path config = folder / "config.json";
  write_json(config, pruned_config(Config::read(config), kept.layers, sizes));
}

}  // namespace

PruningReport prune(Recipe recipe) {
  if (recipe.export_format != ExportFormat::safetensors || recipe.quant_type != QuantType::none)
    throw InputError("proa prune writes plain safetensors; give its result to proa export");
  const KeptShares shares{recipe.keep_layers, recipe.keep_mlp, recipe.keep_heads,
                          recipe.keep_experts};
  const PrunedSizes sizes = sizes_for(Job(recipe, ModelParts::config).source.config(), shares);
  NewOutput staged("export_path", recipe.export_path);
  // The choice should not depend on which CPU made it, and gates' gradients underflow in float16.
  if (recipe.fp16 || (!precision_in(recipe) && choose_device(recipe.device).uses_host_memory()))
    set_precision(recipe, DType::f32);
  recipe.int8 = false;
  if (learns_from_samples(recipe)) recipe.stage = Stage::sft;  // Its prompts have no loss.

  Job job(recipe, ModelParts::all);
  PruningReport report{.has_eval_data = names_eval_data(recipe) || holds_out_rows(recipe)};
  const std::vector<Example> calibration =
      labelled_sample(job.train_data(), recipe.calibration_tokens);
  const std::vector<Example> evaluation =
      report.has_eval_data ? labelled_sample(job.eval_data(), recipe.calibration_tokens)
                           : calibration;
  const std::vector<const Example*> all = pointers_to(evaluation);
  const Rows rows = with_labels(all, kMeasuredLabels);
  save_companions(job.source, job.tokenizer_folder(), job.chat_template(), staged.path());
  {
    const ScoredModel whole(as_exported(job.source), recipe, std::ssize(rows));
    report.before = whole.measure(rows);
    GatedModel gated(whole.model.network, *whole.objective,
                     std::bind_front(&ScoredModel::runner_for, &whole));
    const KeptParts kept = choose_parts(whole.model, gated, sizes, pointers_to(calibration));
    report.kept = std::make_shared<const Json>(record_of(kept));
    write_pruned(whole.model, kept, sizes, std::llround(recipe.export_size * 1e9), staged.path());
  }
  require_finite(read_model_weights(staged.path()), job.source.name);
  report.after =
      ScoredModel(locate_model(staged.path(), "", ModelParts::all), recipe, std::ssize(rows))
          .measure(rows);
  staged.commit();
  return report;
}

}  // namespace proa
