#include "recipe/peer_keys.h"

#include <array>

namespace proa {
namespace {

constexpr auto kSynonyms = std::to_array<Synonym>({
    {"adapter_name_or_path", "lora_path"},
    {"context_parallel_degree", "context_parallel_size"},
    {"cutoff_len", "max_seq_len"},
    {"dpo_label_smoothing", "label_smoothing"},
    {"early_stopping_steps", "early_stopping_patience"},
    {"eval_strategy", "evaluation_strategy"},
    {"expert_parallel_degree", "expert_model_parallel_size"},
    {"export_dir", "export_path"},
    {"finetuning_type", "fine_tuning"},
    {"gradient_checkpointing", "recompute"},
    {"interleave_probs", "train_dataset_prob"},
    {"loraplus_lr_ratio", "lora_plus_scale"},
    {"lr", "learning_rate"},
    {"moe_aux_loss_coef", "router_aux_loss_coef"},
    {"new_special_tokens", "add_special_tokens"},
    {"pipeline_parallel_degree", "pipeline_model_parallel_size"},
    {"pref_beta", "beta"},
    {"pref_ftx", "sft_loss_ratio"},
    {"pref_loss", "loss_type"},
    {"tensor_parallel_degree", "tensor_model_parallel_size"},
    {"use_rslora", "rslora"},
    {"virtual_pp_degree", "virtual_pipeline_model_parallel_size"},
});

constexpr auto kShorthands = std::to_array<Shorthand>({
    {"disable_shuffling", "false"},
    {"disable_shuffling", "true", "random_shuffle=false"},
    {"neat_packing", "false"},
    {"neat_packing", "true", "packing=true"},
    {"pure_bf16", "false"},
    {"pure_bf16", "true", "bf16=true"},
    {"quantization_bit", "none"},
    {"quantization_bit", "4", "weight_quantize_algo=nf4"},
    {"quantization_bit", "8", "weight_quantize_algo=weight_only_int8"},
    {"train_from_scratch", "false"},
    {"train_from_scratch", "true", "continue_training=false"},
    {"use_muon", "false"},
    {"use_muon", "true", "optim=muon", "muon_ns_coeff_type=simple muon_qkv_update_mode=split_qkv"},
});

constexpr auto kUnimplemented = std::to_array<UnimplementedKey>({
    // Data.
    {"dataset_type", "iterable,map,pretrain"},
    {"use_global_causal_attn", "false"},
    {"use_template", "true", "prompt/completion rows"},
    {"split_multi_turn", "false"},
    {"encode_one_turn", "true"},
    {"dataloader_shuffle", "true", "random_shuffle"},
    {"dataloader_drop_last", "false"},
    {"group_by_length", "false"},
    {"custom_register_path"},
    {"default_system", "", "a system column"},
    {"tool_format"},
    {"tokenized_path", "", "data_cache"},
    {"add_tokens", "", "add_special_tokens"},
    {"eval_on_each_dataset", "false"},
    {"ignore_pad_token_for_loss", "true"},
    {"data_seed", "", "seed"},
    // Methods.
    {"quantization_method", "bnb,bitsandbytes"},
    {"quantization_type", "nf4"},
    {"create_new_adapter", "false"},
    {"pissa_init", "false"},
    {"use_llama_pro", "false"},
    {"use_adam_mini", "false"},
    {"use_dft_loss", "false"},
    {"shift_attn", "false"},
    {"rope_scaling", "none"},
    {"ref_model"},
    {"ld_alpha"},
    {"pref_bco_weight", "0"},
    {"lr_scheduler_kwargs", "", "min_lr or num_cycles"},
    {"use_dora", "false"},
    {"freeze_config", "", "frozen_modules"},
    {"quant_type"},
    {"label_smoothing_factor", "0"},
    {"offset_alpha", "0"},
    {"ref_model_update_steps", "-1"},
    {"normalize_logps", "false"},
    {"ignore_eos_token", "false"},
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
    {"save_hf_steps", "-1,0", "save_steps"},
    {"ignore_data_skip", "false"},
    {"skip_data_intervals"},
    {"do_predict", "false", "proa generate"},
    {"predict_with_generate", "false", "proa generate"},
    {"compute_accuracy", "false"},
    {"logging_strategy", "steps", "logging_steps"},
    {"hf_hub_token", "", "HF_TOKEN"},
    {"export_quantization_bit"},
    // More than one rank.
    {"sep_parallel_degree", "1,-1", "context_parallel_size"},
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
    "streaming",
    "cache_dir",
    "preprocessing_batch_size",
    "dataloader_persistent_workers",
    "dataloader_prefetch_factor",
    "use_unsloth",
    "use_unsloth_gc",
    "use_reentrant_gc",
    "use_fast_tokenizer",
    "low_cpu_mem_usage",
    "upcast_layernorm",
    "upcast_lmhead_output",
    "full_determinism",
    // Reports, and the peers' own file formats.
    "run_name",
    "plot_loss",
    "save_checkpoint_format",
    "load_checkpoint_format",
    "unified_checkpoint",
    "convert_from_hf",
    "save_to_hf",
    "copy_tokenizer",
    "save_safetensors",
    "save_only_model",
    "export_size",
    "export_device",
    "export_legacy_format",
    "include_num_input_tokens_seen",
    "include_effective_tokens_per_second",
    "logging_first_step",
    "log_level",
    // Ways to share out the same work. All data ranks shard together.
    "sharding_parallel_size",
    "sharding_parallel_degree",
    "sharding_parallel_config",
    "tensor_parallel_config",
    "pipeline_parallel_config",
    "overlap_p2p_comm",
    "batch_p2p_comm",
    "ddp_find_unused_parameters",
    "use_expert_parallel",
    "use_dualpipev",
    "enable_auto_parallel",
    // Packing sees all the examples at once, and evaluation scores each of its own once.
    "buffer_size",
    "binpacking",
    "greedy_intokens",
    "packing_interval",
    "eval_dataset_prob",
    // Tables grow whenever new tokens need it.
    "resize_vocab",
    // PaddleFormers overwrites this from fine_tuning.
    "lora",
    // These tune a feature that is refused above, or a stage or model that is refused elsewhere.
    "save_hf_total_limit",
    "model_with_dpo_criterion",
    "freeze_vision_tower",
    "freeze_multi_modal_projector",
    "image_max_pixels",
    "video_max_pixels",
    "media_dir",
    // Scales keep the weights' own 16 bits, which is exact and nearly as small.
    "double_quantization",
    "qlora_weight_double_quant",
});

}  // namespace

std::span<const Synonym> synonyms() {
  return kSynonyms;
}

std::span<const Shorthand> shorthands() {
  return kShorthands;
}

std::span<const UnimplementedKey> unimplemented_keys() {
  return kUnimplemented;
}

std::span<const std::string_view> inert_keys() {
  return kInert;
}

}  // namespace proa
