// Other trainers' keys that Proa honours.
#include "recipe/peer_keys.h"

#include <array>

#include "core/strings.h"

namespace proa {
namespace {

constexpr auto kSynonyms = std::to_array<Synonym>({
    {"activation_checkpointing", "recompute"},
    {"adapter_name_or_path", "lora_path"},
    {"aux_loss_alpha", "router_aux_loss_coef"},
    {"batch_size", "per_device_train_batch_size"},
    {"chat_template", "template"},
    {"chat_template_path", "template"},
    {"context_parallel_degree", "context_parallel_size"},
    {"cutoff_len", "max_seq_len"},
    {"dist_config.cp_size", "context_parallel_size"},
    {"dpo_label_smoothing", "label_smoothing"},
    {"early_stopping_steps", "early_stopping_patience"},
    {"enable_activation_checkpointing", "recompute"},
    {"eval_strategy", "evaluation_strategy"},
    {"expert_parallel_degree", "expert_model_parallel_size"},
    {"export_dir", "export_path"},
    {"finetuning_type", "fine_tuning"},
    {"gradient_checkpointing", "recompute"},
    {"ignore_save_lr_and_optim", "save_only_model"},
    {"interleave_probs", "train_dataset_prob"},
    {"kto_chosen_weight", "desirable_weight"},
    {"kto_rejected_weight", "undesirable_weight"},
    {"lora_modules_to_save", "additional_target"},
    {"lora_r", "lora_rank"},
    {"lora_target_modules", "lora_target"},
    {"loraplus_lr_ratio", "lora_plus_scale"},
    {"lr", "learning_rate"},
    {"lr_scheduler_config.name", "lr_scheduler_type"},
    {"max_evaluate_steps", "eval_iters"},
    {"max_new_tokens", "max_completion_length"},
    {"max_prompt_length", "max_prompt_len"},
    {"max_seq_length", "max_seq_len"},
    {"max_shard_size", "export_size"},
    {"micro_batch_size", "per_device_train_batch_size"},
    {"min_learning_rate", "min_lr"},
    {"model", "model_name_or_path"},
    {"model_path_str", "model_path_list"},
    {"moe_aux_loss_coef", "router_aux_loss_coef"},
    {"moe_aux_loss_lambda", "router_aux_loss_coef"},
    {"multi_token_pred_depth", "num_nextn_predict_layers"},
    {"multi_token_pred_lambda", "mtp_loss_scaling_factor"},
    {"new_special_tokens", "add_special_tokens"},
    {"optim_config.name", "optim"},
    {"peft_config.modules_to_save", "additional_target"},
    {"peft_config.r", "lora_rank"},
    {"peft_config.target_modules", "lora_target"},
    {"pipeline_parallel_degree", "pipeline_model_parallel_size"},
    {"pissa", "pissa_init"},
    {"pref_beta", "beta"},
    {"pref_ftx", "sft_loss_ratio"},
    {"pref_loss", "loss_type"},
    {"reward_model_name_or_path", "reward_funcs"},
    {"tensor_parallel_degree", "tensor_model_parallel_size"},
    {"test_split_size", "val_size"},
    {"train_dataset", "train_dataset_path"},
    {"use_fp8", "fp8"},
    {"use_rslora", "rslora"},
    {"virtual_pp_degree", "virtual_pipeline_model_parallel_size"},
});

constexpr auto kShorthands = std::to_array<Shorthand>({
    {"completion_only_loss", "true"},
    {"completion_only_loss", "false", "train_on_prompt=true"},
    {"compute_type", "bf16"},
    {"compute_type", "fp16", "fp16=true bf16=false"},
    {"compute_type", "float32", "fp16=false bf16=false"},
    {"compute_type", "fp8", "fp8=true"},
    {"compute_type", "nf4", "weight_quantize_algo=nf4"},
    {"compute_type", "wint4", "weight_quantize_algo=weight_only_int4"},
    {"compute_type", "wint8", "weight_quantize_algo=weight_only_int8"},
    {"dataset_text_field", "text"},
    {"dataset_text_field", "*", "", "columns=text:*"},
    {"disable_ckpt_quant", "false"},
    {"disable_ckpt_quant", "true", "ckpt_quant_stage=O0"},
    {"disable_shuffling", "false"},
    {"disable_shuffling", "true", "random_shuffle=false"},
    {"dist_config.config_file", "none"},
    {"dist_config.config_file", "*", "deepspeed=*"},
    {"dist_config.name", "deepspeed"},
    {"dist_config.name", "fsdp2", "", "sharding=stage3"},
    {"from_scratch", "false"},
    {"from_scratch", "true", "continue_training=false"},
    {"load_in_4bit", "false"},
    {"load_in_4bit", "true", "weight_quantize_algo=nf4"},
    {"load_in_8bit", "false"},
    {"load_in_8bit", "true", "weight_quantize_algo=weight_only_int8"},
    {"neat_packing", "false"},
    {"neat_packing", "true", "packing=true"},
    {"no_cuda", "false"},
    {"no_cuda", "true", "device=cpu"},
    {"peft_config.name", "none"},
    {"peft_config.name", "freeze", "fine_tuning=freeze"},
    {"peft_config.name", "lora", "fine_tuning=lora", "lora_alpha=16 lora_dropout=0.05"},
    {"pure_bf16", "false"},
    {"pure_bf16", "true", "bf16=true"},
    {"quantization", "none"},
    {"quantization", "wint4", "weight_quantize_algo=weight_only_int4"},
    {"quantization", "wint8", "weight_quantize_algo=weight_only_int8"},
    {"quantization_bit", "none"},
    {"quantization_bit", "4", "weight_quantize_algo=nf4"},
    {"quantization_bit", "8", "weight_quantize_algo=weight_only_int8"},
    {"shuffle_dataset", "false"},
    {"shuffle_dataset", "true", "random_shuffle=true"},
    {"template_backend", "custom"},
    {"template_backend", "jinja", "template="},
    {"train_from_scratch", "false"},
    {"train_from_scratch", "true", "continue_training=false"},
    {"train_sampling_strategy", "random"},
    {"train_sampling_strategy", "sequential", "random_shuffle=false"},
    {"truncation_mode", "none"},
    {"truncation_mode", "keep_start", "truncation_strategy=right"},
    {"truncation_mode", "keep_end", "truncation_strategy=left"},
    {"use_cpu", "false"},
    {"use_cpu", "true", "device=cpu"},
    {"use_muon", "false"},
    {"use_muon", "true", "optim=muon", "muon_ns_coeff_type=simple muon_qkv_update_mode=split_qkv"},
    {"use_peft", "false", "", "fine_tuning=full"},
    {"use_peft", "true", "fine_tuning=lora",
     "lora_rank=16 lora_alpha=32 lora_dropout=0.05 lora_target=q_proj,v_proj"},
});

}  // namespace

std::span<const Synonym> synonyms() {
  return kSynonyms;
}

std::span<const Shorthand> shorthands() {
  return kShorthands;
}

std::span<const std::string> inference_keys() {
  static const std::vector<std::string> kKeys = split_list(
      "num_beams "
      "length_penalty min_tokens frequency_penalty presence_penalty skip_special_tokens host port "
      "max_num_seqs",
      ' ');
  return kKeys;
}

std::span<const std::string> model_config_keys() {
  static const std::vector<std::string> kKeys = split_list(
      "multi_latent_attention use_qk_norm hidden_size intermediate_size num_hidden_layers "
      "num_attention_heads num_key_value_heads num_experts_per_tok n_routed_experts "
      "tie_word_embeddings max_position_embeddings bos_token_id eos_token_id hidden_act",
      ' ');
  return kKeys;
}

std::span<const std::string> derived_keys() {
  static const std::vector<std::string> kKeys{"deepspeed", "generation_batch_size",
                                              "global_batch_size", "min_lr_rate",
                                              "steps_per_generation"};
  return kKeys;
}

}  // namespace proa
