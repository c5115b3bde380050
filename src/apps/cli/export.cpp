// `proa export`: writes a model with its adapter merged, in any of the export formats.
#include "convert/export.h"

#include <nlohmann/json.hpp>

#include "api/graph_export.h"
#include "apps/cli/commands.h"
#include "apps/cli/named_model.h"
#include "convert/gguf/export.h"
#include "convert/quantized_export.h"
#include "core/log.h"
#include "core/quiet.h"
#include "core/strings.h"
#include "data/sample.h"
#include "text/tokenizer/tokenizer_json.h"
#include "train/job.h"

namespace proa {
namespace {

// The recipe as that of stage SFT, since a prompt has no loss. Evaluation rows that are only
// prompts are left out.
Recipe with_replies(Recipe recipe) {
  recipe.stage = Stage::sft;
  if (!names_eval_data(recipe) ||
      (recipe.quant_type == QuantType::none && recipe.export_format != ExportFormat::gguf))
    return recipe;
  try {
    const Quiet quiet;
    Job(recipe, ModelParts::tokenizer).eval_data();
  } catch (const InputError& error) {
    inform("the evaluation rows are left out of the report: {}", error.what());
    recipe.eval_dataset_path.clear();
    recipe.eval_dataset.clear();
  }
  return recipe;
}

std::vector<Example> rows_for_report(Job& job) {
  constexpr int64_t kTokens = 4096;
  if (names_eval_data(job.recipe)) return sample_of(job.eval_data(), kTokens);
  if (!has_tokenizer_json(job.tokenizer_folder())) return {};
  const ModelSpec spec = job.source.spec();
  std::vector<int32_t> ids =
      Tokenizer::load(job.tokenizer_folder()).encode(sample_text(), AddSpecial::yes).ids;
  std::erase_if(ids, [&](int32_t id) { return id >= spec.vocabulary; });
  if (spec.longest_row > 0) ids.resize(std::min(spec.longest_row, std::ssize(ids)));
  return {{ids, ids}};
}

void print_report(const ExportReport& report, bool has_own_rows, bool as_json) {
  const auto& [tokens, before, after, divergence] = report.fidelity;
  if (as_json) {
    Json line{{"path", report.path.string()}, {"bytes", report.bytes}, {"tokens", tokens}};
    if (tokens > 0)
      line.update(
          {{"original_perplexity", before}, {"perplexity", after}, {"kl_divergence", divergence}});
    return print_line(line);
  }
  fmt::print("size           {}\n", format_bytes(report.bytes));
  if (tokens == 0) return warn("there is no text to measure the model on; set eval_dataset_path");
  fmt::print("perplexity     {:.4f}, from {:.4f}\nKL divergence  {:.5f} nats\n", after, before,
             divergence);
  inform(
      "measured on {} tokens of {}", tokens,
      has_own_rows ? "the evaluation data" : "a built-in text; set eval_dataset_path for your own");
}

// The recipe's model, unless that generates text. The recipe's data has no say in its export.
std::optional<ModelSource> task_source(const Recipe& recipe) {
  ModelSource source = locate_model(recipe.model_name_or_path, recipe.lora_path, ModelParts::all);
  if (source.task() == Task::text_generation) return std::nullopt;
  return source;
}

Exportable exportable(const Recipe& recipe) {
  if (const fs::path program = find_program(recipe.model_name_or_path); !program.empty()) {
    if (!recipe.lora_path.empty()) throw InputError("lora_path: a program takes no adapter");
    if (recipe.export_format == ExportFormat::program)
      throw InputError("{}: is a program already", program.string());
    return exportable_program(program);
  }
  if (const std::optional<ModelSource> source = task_source(recipe))
    return exportable_network(*source);
  Job job(recipe, ModelParts::all);
  return exportable_decoder(job.source, job.tokenizer_folder(), job.chat_template());
}

}  // namespace

void run_export(const RecipeOptions& options) {
  Recipe recipe = take_recipe(options.arguments);
  // A training recipe exports its own result, as in PaddleFormers.
  const fs::path run = recipe.output_dir;
  use_result_of_run(recipe);
  if (recipe.export_path.empty()) {
    if (run.empty()) throw InputError("there is nowhere to write the model; set export_path");
    recipe.export_path = run / "export";
  }
  if (recipe.export_format == ExportFormat::program || recipe.export_format == ExportFormat::onnx) {
    export_graph(exportable(recipe), recipe);
    return inform("wrote {}", recipe.export_path);
  }
  if (recipe.export_format == ExportFormat::gguf_lora) {
    const ModelSource source =
        locate_model(recipe.model_name_or_path, recipe.lora_path, ModelParts::all, "GGUF");
    source.require_generation("GGUF");
    return inform("wrote {} to {}", source.adapter.string(),
                  export_gguf_adapter(source, recipe.export_path).string());
  }
  if (const std::optional<ModelSource> source = task_source(recipe)) {
    if (recipe.export_format == ExportFormat::gguf) {
      if (source->task() != Task::embedding) source->require_generation("GGUF");
      return inform("wrote {} to {}", source->name,
                    export_gguf_embedder(*source, recipe.quant_type, recipe.export_path).string());
    }
    if (recipe.do_gptq || recipe.do_awq) source->require_generation("calibration");
    if (recipe.quant_type != QuantType::none) {
      export_quantized({recipe, *source, source->tokenizer_folder()});
    } else {
      export_model(*source, source->tokenizer_folder(), {}, recipe.export_path,
                   std::llround(recipe.export_size * 1e9));
    }
    return inform("wrote {}{} to {}", source->name,
                  source->adapter.empty() ? "" : " merged with " + source->adapter.string(),
                  recipe.export_path);
  }
  if (learns_from_samples(recipe)) recipe = with_replies(recipe);
  Job job(recipe, ModelParts::all);
  const std::optional<std::string> chat_template = job.chat_template();
  std::optional<ExportReport> report;
  if (recipe.export_format == ExportFormat::gguf) {
    const std::vector<Example> rows = rows_for_report(job);
    report = export_gguf(job.source, job.tokenizer_folder(), chat_template, recipe.quant_type,
                         recipe.export_path, rows);
  } else if (recipe.quant_type != QuantType::none) {
    const std::vector<Example> rows = rows_for_report(job);
    std::vector<Example> calibration;
    if (recipe.do_gptq || recipe.do_awq)
      calibration = sample_of(job.train_data(), recipe.calibration_tokens);
    report = export_quantized(
        {recipe, job.source, job.tokenizer_folder(), chat_template, calibration, rows});
  } else {
    export_model(job.source, job.tokenizer_folder(), chat_template, recipe.export_path,
                 std::llround(recipe.export_size * 1e9));
  }
  inform("wrote {}{} to {}", job.source.name,
         job.source.adapter.empty() ? "" : " merged with " + job.source.adapter.string(),
         report ? report->path.string() : recipe.export_path);
  if (report) print_report(*report, names_eval_data(recipe), options.json);
}

}  // namespace proa
