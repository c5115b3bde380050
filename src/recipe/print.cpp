// The table of keys, written out as a recipe, as help and as the manual's reference.

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/strings.h"
#include "recipe/dialect.h"
#include "recipe/keys.h"
#include "recipe/recipe.h"

namespace proa {
namespace {

// The keys that a command reads: those that its help shows, and then the titles of groups and
// further keys.
struct CommandKeys {
  std::string_view command;
  std::string_view main;
  std::string_view others;
};

constexpr auto kCommandKeys = std::to_array<CommandKeys>({
    {"train",
     "model_name_or_path train_dataset_path eval_dataset_path val_size columns output_dir stage "
     "fine_tuning lora_rank max_seq_len num_train_epochs max_steps per_device_train_batch_size "
     "learning_rate resume_from_checkpoint device nproc",
     "Model LoRA Methods Preferences Reinforcement Distillation Sampling Scoring Data Run "
     "Optimizer Muon Experts Output Engine Parallelism"},
    {"eval",
     "model_name_or_path lora_path eval_dataset_path columns stage metrics max_seq_len template "
     "eval_iters "
     "device bf16",
     "Model Preferences Reinforcement Distillation Sampling Scoring Data weight_quantize_algo fp8 "
     "int8 per_device_eval_batch_size seed fp16 "
     "max_memory micro_batch_tokens"},
    {"data",
     "model_name_or_path train_dataset_path eval_dataset_path columns encoding stage template "
     "max_seq_len truncation_strategy packing output_prefix",
     "Model Data add_special_tokens new_special_tokens_path max_prompt_len seed"},
    {"plan",
     "model_name_or_path train_dataset_path fine_tuning lora_rank int8 weight_quantize_algo "
     "max_seq_len "
     "per_device_train_batch_size device max_memory nproc parallel sharding",
     "Model LoRA Methods Data Experts Engine Parallelism optim gradient_accumulation_steps"},
    {"export",
     "model_name_or_path lora_path export_path export_format quant_type do_gptq do_awq "
     "train_dataset_path eval_dataset_path template",
     "Export tokenizer_name_or_path cache_dir output_dir enable_thinking"},
    {"prune",
     "model_name_or_path lora_path export_path keep_layers keep_mlp keep_heads keep_experts "
     "train_dataset_path eval_dataset_path calibration_tokens stage device",
     "Model Data Pruning export_size output_dir bf16 micro_batch_tokens"},
    {"merge", "model_path_list output_path merge_method base_model_path weight_list reserve_p",
     "Merging epsilon cache_dir seed"},
});

// Empty for a key that is simply unset.
std::string default_of(const Key& key) {
  if (!key.shown_default.empty()) return std::string(key.shown_default);
  std::string value = key.field.print(Recipe());
  std::erase(value, '"');
  return value == "null" ? "" : value;
}

std::string print_groups(const std::function<std::string(std::string_view)>& heading,
                         const std::function<std::string(const Key&)>& line) {
  std::string text;
  for (const KeyGroup& group : key_groups()) {
    text += (text.empty() ? "" : "\n") + heading(group.title) + "\n";
    for (const Key& key : group.keys) text += line(key) + "\n";
  }
  return text;
}

}  // namespace

std::string to_yaml(const Recipe& recipe) {
  return print_groups(
      [](std::string_view title) { return fmt::format("# {}", title); },
      [&](const Key& key) {
        // Inference and other stages have other defaults, which a value would outweigh.
        const bool is_unused =
            key.name == "do_sample" || (key.follows_stage() && !key.applies_to(recipe));
        return fmt::format("{}: {}", key.name,
                           is_unused && key.is_default(recipe) ? "null" : key.field.print(recipe));
      });
}

std::string recipe_help(std::string_view command, bool lists_all) {
  const CommandKeys& own = *std::ranges::find(kCommandKeys, command, &CommandKeys::command);
  const std::vector<std::string> main = split_list(own.main, ' ');
  if (!lists_all) {
    std::string text = "Main keys, as KEY=VALUE or --KEY VALUE; --keys lists all:\n";
    for (const std::string& name : main)
      text += fmt::format("  {:<28}{}\n", name, find_key(name)->meaning);
    return text;
  }
  const std::vector<std::string> others = split_list(own.others, ' ');
  std::string text;
  for (const KeyGroup& group : key_groups()) {
    const bool takes_group =
        std::ranges::count(others, group.title.substr(0, group.title.find(' '))) > 0;
    std::string lines;
    for (const Key& key : group.keys) {
      if (!takes_group &&
          std::ranges::count(main, key.name) + std::ranges::count(others, key.name) == 0)
        continue;
      const std::string value = default_of(key);
      lines += fmt::format("  {:<28} {}\n{:31}({}{})\n", key.name, key.meaning, "",
                           key.field.accepts, value.empty() ? "" : "; default " + value);
    }
    if (!lines.empty())
      text += fmt::format("{}{} keys:\n{}", text.empty() ? "" : "\n", group.title, lines);
  }
  return text;
}

std::string recipe_reference() {
  return print_groups(
             [](std::string_view title) {
               return fmt::format(
                   "### {}\n\n| Key | Default | Takes | Meaning |\n|---|---|---|---|", title);
             },
             [](const Key& key) {
               return fmt::format("| `{}` | {} | {} | {} |", key.name, default_of(key),
                                  key.field.accepts, key.meaning);
             }) +
         "\n" + dialect_reference();
}

}  // namespace proa
