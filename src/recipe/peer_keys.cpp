#include "recipe/peer_keys.h"

#include <array>

namespace proa {
namespace {

constexpr auto kSynonyms = std::to_array<Synonym>({
    {"adapter_name_or_path", "lora_path"},
    {"early_stopping_steps", "early_stopping_patience"},
    {"eval_strategy", "evaluation_strategy"},
    {"export_dir", "export_path"},
    {"finetuning_type", "fine_tuning"},
    {"gradient_checkpointing", "recompute"},
    {"interleave_probs", "train_dataset_prob"},
    {"lr", "learning_rate"},
    {"moe_aux_loss_coef", "router_aux_loss_coef"},
    {"pipeline_parallel_degree", "pipeline_model_parallel_size"},
    {"tensor_parallel_degree", "tensor_model_parallel_size"},
    {"virtual_pp_degree", "virtual_pipeline_model_parallel_size"},
    {"use_rslora", "rslora"},
});

constexpr auto kUnimplemented = std::to_array<UnimplementedKey>({
    // Data.
    {"cutoff_len", "", "max_seq_len, with truncation_strategy"},
    {"dataset", "", "train_dataset_path"},
    {"eval_dataset", "", "eval_dataset_path"},
    {"dataset_type", "iterable,map,pretrain"},
    {"neat_packing", "false", "packing"},
    {"use_global_causal_attn", "false"},
    {"use_template", "true", "prompt/completion rows"},
    {"split_multi_turn", "false"},
    {"encode_one_turn", "true"},
    {"enable_thinking", "true", "a template name that ends in _nothink"},
    {"dataloader_shuffle", "true", "random_shuffle"},
    {"dataloader_drop_last", "false"},
    {"group_by_length", "false"},
    {"streaming", "false"},
    {"custom_register_path"},
    // Methods.
    {"train_from_scratch", "false", "continue_training: false"},
    {"loraplus_lr_ratio", "1", "lora_plus_scale"},
    {"use_dora", "false"},
    {"freeze_config", "", "frozen_modules"},
    {"quantization_bit", "", "weight_quantize_algo"},
    {"quant_type"},
    {"label_smoothing_factor", "0"},
    {"offset_alpha", "0"},
    {"ref_model_update_steps", "-1"},
    {"normalize_logps", "false"},
    {"ignore_eos_token", "false"},
    {"pref_loss", "sigmoid", "loss_type"},
    {"pref_beta", "0.1", "beta"},
    {"pref_ftx", "0", "sft_loss_ratio"},
    {"use_muon", "false", "optim: muon"},
    {"use_galore", "false"},
    {"use_apollo", "false"},
    {"use_badam", "false"},
    {"use_lowprecision_moment", "false"},
    {"moe_router_load_balancing_type", "seq_aux_loss"},
    {"add_mtp_loss", "true", "num_nextn_predict_layers: 0"},
    {"mtp_load_weight_only", "false", "num_nextn_predict_layers: 0"},
    {"mtp_num_layers", "0", "num_nextn_predict_layers"},
    {"mtp_distillation_loss", "false"},
    {"mtp_attention_flexible", "false"},
    {"use_dense_mtp", "false"},
    // Models and checkpoints.
    {"download_hub", "huggingface", "HF_ENDPOINT"},
    {"model_revision", "main", "model_name_or_path: ID@REVISION"},
    {"save_only_model", "false", "save_strategy: no"},
    {"save_hf_steps", "-1,0", "save_steps"},
    {"ignore_data_skip", "false"},
    {"skip_data_intervals"},
    {"do_predict", "false", "proa generate"},
    // More than one rank.
    {"sep_parallel_size", "1,-1", "context_parallel_size"},
});

constexpr auto kInert = std::to_array<std::string_view>({
    // Workers, caches and kernels.
    "_attn_implementation",
    "attn_impl",
    "flash_attn",
    "enable_liger_kernel",
    "padding_free",
    "dataset_num_proc",
    "dataloader_num_workers",
    "dataloader_pin_memory",
    "preprocessing_num_workers",
    "overwrite_cache",
    "data_impl",
    "packed_idx_cache_dir",
    "eval_accumulation_steps",
    "disable_gradient_checkpointing",
    "tensorwise_offload_optimizer",
    "amp_master_grad",
    "template_backend",
    "trust_remote_code",
    "moe_token_dispatcher_type",
    "use_auto_subbatch",
    "auto_subbatch_mode",
    "moe_subbatch_token_num_before_dispatch",
    "moe_subbatch_token_num_after_dispatch",
    "moe_subbatch_diag",
    // Reports, and the peers' own file formats.
    "run_name",
    "plot_loss",
    "save_checkpoint_format",
    "load_checkpoint_format",
    "unified_checkpoint",
    "convert_from_hf",
    "save_to_hf",
    "copy_tokenizer",
    // Ways to share out the same work. All data ranks shard together.
    "sharding_parallel_size",
    "sharding_parallel_degree",
    "deepspeed",
    "use_expert_parallel",
    "use_dualpipev",
    "enable_auto_parallel",
    // Packing sees all the examples at once, and evaluation scores each of its own once.
    "buffer_size",
    "binpacking",
    "greedy_intokens",
    "packing_interval",
    "eval_dataset_prob",
    // PaddleFormers overwrites this from fine_tuning.
    "lora",
    // These tune a feature that is refused above, or a stage or model that is refused elsewhere.
    "dataset_dir",
    "save_hf_total_limit",
    "model_with_dpo_criterion",
    "quantization_method",
    "quantization_type",
    // Scales keep the weights' own 16 bits, which is exact and nearly as small.
    "double_quantization",
    "qlora_weight_double_quant",
});

}  // namespace

std::span<const Synonym> synonyms() {
  return kSynonyms;
}

std::span<const UnimplementedKey> unimplemented_keys() {
  return kUnimplemented;
}

std::span<const std::string_view> inert_keys() {
  return kInert;
}

}  // namespace proa
