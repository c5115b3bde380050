#include "recipe/resolve.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/files.h"
#include "core/log.h"
#include "core/strings.h"
#include "recipe/keys.h"
#include "recipe/objective_settings.h"

namespace proa {
namespace {

// A path such as model.gguf says what it is to hold.
void resolve_export_format(Recipe& recipe, const KeyPlaces& given) {
  static const std::map<std::string, ExportFormat> kFormats{{".gguf", ExportFormat::gguf},
                                                            {".onnx", ExportFormat::onnx},
                                                            {".proa", ExportFormat::program}};
  const std::string extension = lower_case(fs::path(recipe.export_path).extension().native());
  if (extension == ".safetensors") {
    throw InputError("{}: export_path names a file, but a model in safetensors is a folder",
                     given.at("export_path"));
  }
  if (!kFormats.contains(extension)) return;
  if (extension == ".gguf" && recipe.export_format == ExportFormat::gguf_lora) return;
  if (given.contains("export_format") && recipe.export_format != kFormats.at(extension)) {
    throw InputError("{}: export_format is not that of export_path, which ends in {}; change one",
                     given.at("export_format"), extension);
  }
  recipe.export_format = kFormats.at(extension);
}

void check_quantization(const Recipe& recipe, const KeyPlaces& given) {
  const bool is_gguf = recipe.export_format == ExportFormat::gguf;
  const bool is_of_gguf = recipe.quant_type <= QuantType::q4_k;
  if (recipe.quant_type != QuantType::none &&
      (is_gguf != is_of_gguf || recipe.export_format >= ExportFormat::program)) {
    throw InputError("{}: quant_type needs export_format={}", given.at("quant_type"),
                     is_of_gguf ? "gguf" : "safetensors");
  }
  if ((recipe.do_gptq || recipe.do_awq) && (is_of_gguf || recipe.quant_type == QuantType::fp8)) {
    throw InputError(
        "{}: calibration needs quant_type weight_only_int4, weight_only_int8, a8w4 or a8w8",
        given.at(recipe.do_gptq ? "do_gptq" : "do_awq"));
  }
  if (recipe.group_size % 32 != 0)
    throw InputError("{}: group_size must be a multiple of 32", given.at("group_size"));
}

void check_sources(const Recipe& recipe, const KeyPlaces& given) {
  const auto refuse_if = [&](bool is_wrong, std::string_view key, std::string_view fault) {
    if (is_wrong) throw InputError("{}: {} {}", given.at(key), key, fault);
  };
  const bool has_input_dir = !recipe.input_dir.empty();
  const size_t weights = recipe.train_dataset_prob.size();
  const size_t files = recipe.train_dataset_path.size() + recipe.dataset.size();
  refuse_if(has_input_dir && recipe.stage != Stage::pt, "input_dir",
            "holds documents; set stage to PT");
  refuse_if(!recipe.output_prefix.empty() && recipe.stage != Stage::pt, "output_prefix",
            "receives documents; set stage to PT");
  refuse_if(has_input_dir && files > 0, "input_dir",
            "and other training data are both set; remove one");
  refuse_if(!recipe.dataset.empty() && !recipe.train_dataset_path.empty(), "dataset",
            "and train_dataset_path are both set; remove one");
  refuse_if(!recipe.eval_dataset.empty() && !recipe.eval_dataset_path.empty(), "eval_dataset",
            "and eval_dataset_path are both set; remove one");
  refuse_if(recipe.train_on_prompt && recipe.mask_history, "mask_history",
            "and train_on_prompt are both set; remove one");
  refuse_if(!recipe.split.empty() && !has_input_dir, "split",
            "applies only to input_dir; use val_size");
  refuse_if(recipe.split.size() > 3 || (has_input_dir && recipe.split[0] == 0), "split",
            "takes up to three shares, of which the first is above 0");
  refuse_if(recipe.val_size > 1 && recipe.val_size != std::floor(recipe.val_size), "val_size",
            "is neither a share below 1 nor a whole number");
  refuse_if(recipe.val_size > 0 && has_input_dir, "val_size",
            "does not apply to input_dir; use split");
  refuse_if(recipe.val_size > 0 && names_eval_data(recipe), "val_size",
            "and evaluation data are both set; remove one");
  refuse_if(
      recipe.mix_strategy == MixStrategy::concat &&
          std::ranges::adjacent_find(recipe.train_dataset_prob, std::not_equal_to()) !=
              recipe.train_dataset_prob.end(),
      "train_dataset_prob",
      "weighs the files, but mix_strategy concat takes every row once; choose interleave_over, "
      "interleave_under or random, or remove it");
  refuse_if(
      recipe.mix_strategy != MixStrategy::concat && weights > 0 && files > 0 && weights != files,
      "train_dataset_prob",
      fmt::format("has {} weight(s) for {} file(s); give one for each", weights, files));
  refuse_if(recipe.mix_strategy == MixStrategy::random && recipe.max_steps <= 0 &&
                !given.contains("num_samples_each_epoch"),
            "mix_strategy",
            "random draws millions of rows; set max_steps or num_samples_each_epoch");
}

// PaddleFormers separates the words with spaces.
void resolve_frozen_parts(Recipe& recipe, const KeyPlaces& given) {
  static const std::map<std::string, bool Recipe::*> kParts{
      {"freeze_vision", &Recipe::freeze_vision_tower},
      {"freeze_aligner", &Recipe::freeze_multi_modal_projector},
      {"freeze_llm", &Recipe::freeze_language_model},
      {"freeze_lm", &Recipe::freeze_language_model}};
  for (const std::string& words : recipe.freeze_config) {
    for (const std::string& word : split_list(lower_case(words), ' ')) {
      if (!kParts.contains(word)) {
        throw InputError(
            "{}: freeze_config has \"{:.80}\"; expected freeze_vision, freeze_aligner or "
            "freeze_llm",
            given.at("freeze_config"), word);
      }
      recipe.*kParts.at(word) = true;
    }
  }
}

void resolve_methods(Recipe& recipe, const KeyPlaces& given) {
  if (!given.contains("neftune"))
    recipe.neftune = given.contains("neftune_noise_alpha") && recipe.neftune_noise_alpha > 0;
  if (!recipe.rslora_plus) return;
  const auto imply = [&]<class T>(std::string_view key, T& member, T value) {
    if (given.contains(key) && member != value) {
      throw InputError("{}: rslora_plus sets {} to {}; remove one", given.at(key), key, value);
    }
    member = value;
  };
  imply("rslora", recipe.rslora, true);
  imply("lora_alpha", recipe.lora_alpha, 4.0);
  imply("lora_plus_scale", recipe.lora_plus_scale, 4.0);
}

void resolve_checkpoints(Recipe& recipe, const KeyPlaces& given) {
  for (const std::string& words : recipe.unified_checkpoint_config)
    recipe.remove_master_weight |= words.find("remove_master_weight") != std::string::npos;
  std::string& metric = recipe.metric_for_best_model;
  if (!metric.starts_with("eval_")) metric = "eval_" + metric;
  if (!given.contains("greater_is_better")) recipe.greater_is_better = !metric.ends_with("loss");
  if (!recipe.load_best_model_at_end && recipe.early_stopping_patience == 0) return;
  const char* key =
      recipe.load_best_model_at_end ? "load_best_model_at_end" : "early_stopping_patience";
  if (!recipe.do_eval || recipe.evaluation_strategy == Interval::never) {
    throw InputError(
        "{}: {} compares evaluations; set evaluation_strategy, and eval_dataset_path or val_size",
        given.at(key), key);
  }
}

// PaddleFormers counts tensor and context ranks among those that share out the experts. Here those
// already split each expert's work, so the data ranks take what is left of the size.
void resolve_expert_ranks(Recipe& recipe) {
  const ParallelLayout layout = layout_of(recipe);
  if (layout.ranks % (layout.tensor * layout.pipeline * layout.context) != 0 ||
      layout.data() % layout.experts == 0 || layout.ranks / layout.pipeline % layout.experts != 0)
    return;
  recipe.expert_model_parallel_size = std::gcd(layout.experts, layout.data());
  inform("expert_model_parallel_size {} is {} data rank(s), times tensor or context ranks",
         layout.experts, recipe.expert_model_parallel_size);
}

}  // namespace

void resolve(Recipe& recipe, const KeyPlaces& given) {
  if (!given.contains("stage") && given.contains("reward_funcs")) recipe.stage = Stage::grpo;
  if (!given.contains("lora_alpha")) recipe.lora_alpha = 2 * recipe.lora_rank;
  if (!recipe.continue_training && !given.contains("fine_tuning"))
    recipe.fine_tuning = FineTuning::full;  // An adapter for random weights could not be used.
  resolve_methods(recipe, given);
  resolve_frozen_parts(recipe, given);
  if (!recipe.input_dir.empty() && recipe.split.empty()) recipe.split = {950, 50};
  check_sources(recipe, given);
  if (!given.contains("do_eval"))
    recipe.do_eval = names_eval_data(recipe) || holds_out_rows(recipe);
  resolve_checkpoints(recipe, given);
  resolve_expert_ranks(recipe);
  for (auto* types : {&recipe.train_dataset_type, &recipe.eval_dataset_type})
    std::ranges::replace(*types, std::string("chatml"), std::string("messages"));
  resolve_export_format(recipe, given);
  check_quantization(recipe, given);
  if (recipe.per_device_train_batch_size * recipe.gradient_accumulation_steps >
      INT64_MAX / recipe.nproc) {
    throw InputError("{}: the global batch is too large to count; lower it",
                     given.at("gradient_accumulation_steps"));
  }
  if (recipe.bf16 == true && recipe.fp16 == true) {
    throw InputError("{}: fp16 and bf16 are both true; choose one", given.at("fp16"));
  }
  const auto check_types = [&](std::string_view key, size_t types, size_t files) {
    if (types > 1 && files > 0 && types != files) {
      throw InputError("{}: {} has {} formats for {} file(s); give one for all, or one for each",
                       given.at(key), key, types, files);
    }
  };
  check_types("train_dataset_type", recipe.train_dataset_type.size(),
              recipe.train_dataset_path.size());
  check_types("eval_dataset_type", recipe.eval_dataset_type.size(),
              recipe.eval_dataset_path.size());
  resolve_objective(recipe, given);
  if (const Key& heads = *find_key("num_nextn_predict_layers");
      !heads.applies_to(recipe) && !heads.is_default(recipe)) {
    throw InputError("{}: stage {} does not train MTP heads; set {} to 0", given.at(heads.name),
                     find_key("stage")->field.print(recipe), heads.name);
  }
  if (recipe.train_mtp_only && recipe.num_nextn_predict_layers == 0) {
    throw InputError("{}: train_mtp_only leaves nothing to train; set num_nextn_predict_layers",
                     given.at("train_mtp_only"));
  }
}

}  // namespace proa
