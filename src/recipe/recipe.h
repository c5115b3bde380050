// A recipe: the typed settings of a job, and how they are parsed and printed.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/distributed/parallel_layout.h"

namespace proa {

enum class Stage { sft, dpo, pt, grpo, rm, kto, kd };
enum class LossKind {
  logistic,
  hinge,
  ipo,
  simpo,
  dpop,
  kto_pair,
  sppo_hard,
  nca_pair,
  odds_ratio,
  orpo,
  grpo,  // From here on, they are for stage GRPO.
  dapo,
  dr_grpo
};
enum class RewardScaling { group, batch, none };
enum class FineTuning { lora, full, freeze };
enum class WeightQuantization { none, nf4, int8, int4 };
enum class TruncationStrategy { drop, left, right, both };
enum class MixStrategy { concat, random, interleave_under, interleave_over };
enum class OptimizerKind { adamw, sgd, adamw_8bit, muon };
enum class MuonCoefficients { simple, quintic, polar_express, aol, deepseekv4 };
enum class MuonHeads { split_head, split_qkv };
enum class ScheduleKind { linear, cosine, constant, constant_with_warmup, polynomial };
enum class Interval { never, steps, epoch };
enum class RecomputeGranularity { unset, full, selective, core_attn };
enum class RecomputeMethod { uniform, block };
enum class OptLevel { o1, o2 };
enum class Compression { none, int8, int4 };
enum class ExportFormat { safetensors, gguf, program, onnx, gguf_lora };
// The types up to q4_k are GGUF's; the others are for safetensors.
enum class QuantType {
  none,
  f16,
  q8_0,
  q6_k,
  q5_k_m,
  q4_k_m,
  q4_0,
  q4_k,
  int8,
  int4,
  a8w8,
  a8w4,
  fp8
};
enum class MergeMethod { linear, slerp, ties, dare_linear, dare_ties, della_linear, della };

// The settings of a job, named as their keys. keys.cpp gives each one's meaning and range. An empty
// string or list is unset.
struct Recipe {
  std::string model_name_or_path;
  std::string tokenizer_name_or_path;
  std::string cache_dir;
  Stage stage = Stage::sft;
  FineTuning fine_tuning = FineTuning::lora;
  bool continue_training = true;
  // What other trainers' keys say of the model. It is checked against config.json, and not printed.
  std::map<std::string, std::string> model_config;

  int64_t lora_rank = 8;
  double lora_alpha = 16;                // Twice the rank unless given.
  std::vector<std::string> lora_target;  // Empty: every linear layer but the head.
  double lora_dropout = 0;
  bool rslora = false;
  bool use_dora = false;
  bool pissa_init = false;
  int64_t pissa_iter = 16;
  std::string lora_path;
  bool create_new_adapter = false;
  double lora_plus_scale = 1;
  bool rslora_plus = false;  // Parsing has set rslora, lora_alpha and lora_plus_scale from it.
  std::vector<std::string> additional_target;
  WeightQuantization weight_quantize_algo = WeightQuantization::none;

  std::vector<std::string> frozen_modules;
  int64_t freeze_trainable_layers = 2;
  std::vector<std::string> freeze_trainable_modules;  // Empty: all.
  std::vector<std::string> freeze_extra_modules;
  std::vector<std::string> freeze_config;  // Parsing has set the next three from it.
  bool freeze_vision_tower = false;
  bool freeze_multi_modal_projector = false;
  bool freeze_language_model = false;
  bool neftune = false;  // Unless given, whether neftune_noise_alpha is given and above 0.
  double neftune_noise_alpha = 5;
  std::string new_special_tokens_path;
  std::vector<std::string> add_special_tokens;
  bool resize_vocab = false;
  bool fp8 = false;
  bool int8 = false;

  LossKind loss_type = LossKind::logistic;
  double beta = 0.1;
  double label_smoothing = 0;
  double pref_loss_ratio = 1;
  double sft_loss_ratio = 0;  // 1 for orpo, unless given.
  double simpo_gamma = 0.5;
  double dpop_lambda = 50;
  bool reference_free = false;
  int64_t max_prompt_len = 2048;
  double desirable_weight = 1;
  double undesirable_weight = 1;
  double center_rewards_coefficient = 0;

  std::vector<std::string> reward_funcs;
  std::vector<double> reward_weights;
  int64_t num_generations = 8;
  int64_t num_iterations = 1;
  double epsilon = 0.14;      // 0.2 for GRPO, unless given.
  double epsilon_high = 0.2;  // For GRPO, epsilon unless given.
  RewardScaling scale_rewards = RewardScaling::group;
  bool mask_truncated_completions = false;
  bool use_bias_correction_kl = true;
  bool log_completions = false;

  std::string teacher_model_name_or_path;
  double lmbda = 0;

  int64_t max_completion_length = 512;
  double temperature = 1;
  double top_p = 1;
  int64_t top_k = 0;
  double min_p = 0;
  double repetition_penalty = 1;

  std::vector<std::string> metrics;  // Parsing has set them from predict_with_generate.
  bool do_sample = false;
  std::string reward_pattern;
  std::string reward_schema;
  double reward_timeout = 600;
  bool predict_with_generate = false;
  bool do_predict = false;
  std::string predictions_path;

  std::vector<std::string> train_dataset_path;
  std::vector<std::string> train_dataset_type;  // None, one for all files, or one for each.
  std::vector<std::string> eval_dataset_path;
  std::vector<std::string> eval_dataset_type;
  std::vector<std::string> dataset;
  std::vector<std::string> eval_dataset;
  std::string dataset_dir = "data";
  int64_t max_seq_len = 4096;
  TruncationStrategy truncation_strategy = TruncationStrategy::drop;
  std::string chat_template;  // The key `template`.
  bool enable_thinking = true;
  bool train_on_prompt = false;
  bool mask_history = false;
  int64_t max_samples = 0;  // 0: all.
  bool random_shuffle = true;
  bool packing = false;
  bool truncate_packing = true;
  MixStrategy mix_strategy = MixStrategy::concat;
  std::vector<double> train_dataset_prob;
  int64_t num_samples_each_epoch = 6'000'000;
  double val_size = 0;
  std::string input_dir;
  std::vector<double> split;  // 950,50 for input_dir, unless given.
  std::string output_prefix;
  std::string data_cache;
  std::string media_dir;
  std::string columns;
  std::string encoding;
  std::string problem_type;  // Empty: the labels decide.
  std::string language;
  int64_t image_max_pixels = 0;  // 0: the model's own limit.
  int64_t image_min_pixels = 0;  // Likewise.
  bool augment = true;

  int64_t seed = 42;
  bool do_train = true;
  bool do_eval = false;  // Unless given, whether there is data to evaluate on.
  int64_t per_device_train_batch_size = 8;
  int64_t per_device_eval_batch_size = 8;
  int64_t gradient_accumulation_steps = 1;
  double num_train_epochs = 1;
  int64_t max_steps = -1;  // Counts only if positive.

  OptimizerKind optim = OptimizerKind::adamw;
  double learning_rate = 5e-5;
  double weight_decay = 0;
  double adam_beta1 = 0.9;
  double adam_beta2 = 0.999;
  double adam_epsilon = 1e-8;
  double max_grad_norm = 1;
  ScheduleKind lr_scheduler_type = ScheduleKind::linear;
  int64_t warmup_steps = 0;
  double warmup_ratio = 0;
  double min_lr = 0;
  double num_cycles = 0.5;
  double lr_end = 1e-7;
  double power = 1;
  int64_t decay_steps = 0;  // 0: the whole run.

  double muon_momentum = 0.95;
  int64_t muon_ns_steps = 5;
  MuonCoefficients muon_ns_coeff_type = MuonCoefficients::quintic;
  int64_t muon_version = 3;
  double muon_extra_scale_factor = 0.2;
  std::vector<std::string> muon_exclude_patterns;
  MuonHeads muon_qkv_update_mode = MuonHeads::split_head;
  bool muon_ffn_split = false;

  double router_aux_loss_coef = 1e-4;
  bool takes_models_router_loss = false;  // As in TRL. It is no key: the model's value is recorded.
  double moe_router_bias_update_rate = 0;
  double dsa_indexer_loss_coeff = 0;
  int64_t num_nextn_predict_layers = 0;
  double mtp_loss_scaling_factor = 0.3;
  bool train_mtp_only = false;

  std::string output_dir;
  bool overwrite_output_dir = false;
  std::string resume_from_checkpoint;  // A folder. `true` and `false` are read as unset.
  Interval evaluation_strategy = Interval::never;
  double eval_steps = 0;    // 0: as logging_steps. Below 1, each of these is a share of the run.
  int64_t eval_iters = -1;  // Counts only if positive.
  Interval save_strategy = Interval::steps;
  double save_steps = 500;
  int64_t save_total_limit = 0;  // 0: keep all.
  bool async_save = true;
  bool save_only_model = false;
  Compression ckpt_quant_stage = Compression::none;
  bool remove_master_weight = false;
  std::vector<std::string> unified_checkpoint_config;
  bool load_best_model_at_end = false;
  std::string metric_for_best_model = "eval_loss";
  bool greater_is_better = false;  // Unless given, whether the metric is not a loss.
  int64_t early_stopping_patience = 0;
  double early_stopping_threshold = 0;
  double logging_steps = 10;
  bool logging_first_step = false;
  bool disable_tqdm = false;
  std::vector<std::string> report_to;
  std::string logging_dir;

  std::string device = "auto";
  std::optional<bool> disable_dropout;  // By default, as the objective says.
  std::optional<bool> bf16, fp16;       // train/precision.h settles what they leave open.
  OptLevel fp16_opt_level = OptLevel::o2;
  int64_t max_memory = 0;  // Bytes. 0: what is available.
  int64_t micro_batch_tokens = 0;
  bool recompute = false;
  RecomputeGranularity recompute_granularity = RecomputeGranularity::unset;
  RecomputeMethod recompute_method = RecomputeMethod::uniform;
  int64_t recompute_num_layers = 1;
  std::string disable_passes;
  bool profile = false;

  int64_t nproc = 1;
  bool parallel_auto = false;  // The key `parallel`.
  int64_t tensor_model_parallel_size = 1;
  bool sequence_parallel = false;
  int64_t pipeline_model_parallel_size = 1;
  int64_t virtual_pipeline_model_parallel_size = 1;
  int64_t context_parallel_size = 1;
  int64_t expert_model_parallel_size = 1;
  Sharding sharding = Sharding::none;
  int64_t ddp_timeout = 1800;
  int64_t link_speed = 0;  // Bytes a second. 0: that of the device's kind.

  std::string export_path;
  double export_size = 5;  // In GB.
  ExportFormat export_format = ExportFormat::safetensors;
  int64_t program_length = 256;
  QuantType quant_type = QuantType::none;
  int64_t group_size = 32;
  bool do_gptq = false;
  bool do_awq = false;
  int64_t calibration_tokens = 16384;

  double keep_layers = 1;
  double keep_mlp = 1;
  double keep_heads = 1;
  double keep_experts = 1;

  MergeMethod merge_method = MergeMethod::linear;
  std::vector<std::string> model_path_list;
  std::string base_model_path;
  std::string output_path;
  std::vector<double> weight_list;
  bool normalize = true;
  double slerp_alpha = 0.5;
  double slerp_dot_threshold = 0.9995;
  bool ties_counts_signs = false;  // The key ties_elect_type.
  double reserve_p = 0.7;
  bool rescale = true;

  bool operator==(const Recipe&) const = default;
};

// Reads an optional flat YAML file, then key=value overrides, in any dialect. Keys that other
// trainers use and that cannot change the result here are logged in one line. `given_keys`
// receives the keys that were set.
Recipe parse_recipe(std::span<const std::string> arguments,
                    std::vector<std::string>* given_keys = nullptr);

// Whether the recipe names files or datasets to evaluate on.
bool names_eval_data(const Recipe& recipe);

// Whether val_size or split keeps some of the training data for evaluation.
bool holds_out_rows(const Recipe& recipe);

// The recipe's nproc and its keys for parallelism.
ParallelLayout layout_of(const Recipe& recipe);

// The recipe with another layout.
Recipe with_layout(Recipe recipe, const ParallelLayout& layout);

// The number of data-parallel ranks, which take different rows.
int64_t data_ranks(const Recipe& recipe);

// The rows that all ranks together take in one optimizer step.
int64_t global_batch_size(const Recipe& recipe);

// Whether the recipe's steps learn from replies that the model generates.
bool learns_from_samples(const Recipe& recipe);

// Whether a run of the recipe generates text, to learn from or to score.
bool generates(const Recipe& recipe);

// Every setting as resolved, one `key: value` a line. It parses back to the same recipe.
std::string to_yaml(const Recipe& recipe);

// A command's keys with their defaults and meanings, for a terminal: the main ones, or all.
std::string recipe_help(std::string_view command, bool lists_all);

}  // namespace proa
