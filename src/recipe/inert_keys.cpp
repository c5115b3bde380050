// Other trainers' keys that cannot change the result here.
#include <string_view>
#include <vector>

#include "core/strings.h"
#include "recipe/peer_keys.h"

namespace proa {
namespace {

constexpr std::string_view kInertKeys =
    // Kernels, compilers and the precision of intermediate results.
    "_attn_implementation attn_impl attn_implementation flash_attn flash_mask fa_version "
    "use_flash_attention use_flash_attn_with_mask use_sparse_flash_attn use_mem_eff_attn "
    "use_attn_mask_startend_row_indices enable_liger_kernel use_liger_kernel liger_kernel_config "
    "use_unsloth use_unsloth_gc use_v1_kernels kernel_config padding_free pad_to_multiple_of "
    "pad_token pad_token_id block_diag_attn torch_compile torch_compile_backend "
    "torch_compile_mode to_static tf32 bf16_full_eval fp16_full_eval dtype torch_dtype "
    "compute_dtype tensor_type amp_master_grad amp_custom_black_list amp_custom_white_list "
    "scale_loss upcast_layernorm upcast_lmhead_output cast_trainable_params_to_fp32 "
    "high_precision_rope full_determinism deterministic_mode apply_rope_fusion "
    "bias_activation_fusion fuse_rms_norm fuse_swiglu fuse_attention_qkv fuse_attention_ffn "
    "fuse_linear fuse_rope fuse_softmax_mask fuse_gate_detach_matmul use_fast_layer_norm "
    "use_fused_rms_norm use_fused_rope use_fused_linear use_fused_dropout_add "
    "use_fused_head_and_loss_fn use_fused_head_loss_fn use_sparse_head_and_loss_fn "
    "use_fused_linear_cross_entropy use_filtered_label_loss loss_subbatch_sequence_length "
    "loss_subbatch_seqlen enable_linear_fused_grad_add flatten_param_grads use_quick_lora "
    "experimental_dataflow use_cache use_kv_cache past_index moe_token_dispatcher_type "
    "moe_expert_fusion moe_router_fusion moe_deep_gemm moe_grouped_gemm moe_use_fusion_node "
    "moe_deepep_num_sms moe_dequant_input use_unified_moe using_sonic_moe use_moe multimodal "
    "use_auto_subbatch auto_subbatch_mode moe_subbatch_token_num "
    "moe_subbatch_token_num_before_dispatch moe_subbatch_token_num_after_dispatch "
    "moe_subbatch_diag vit_second_fwd_batch_size precompute_ref_log_probs "
    "precompute_ref_batch_size model_with_dpo_criterion pad_to_max_length "
    // Memory. One of PaddleFormers' published recipes misspells recompute_modules.
    "recompute_modelus "
    "disable_gradient_checkpointing gradient_checkpointing_kwargs activation_checkpointing_kwargs "
    "activation_offloading use_reentrant_gc recompute_use_reentrant recompute_modules "
    "refined_recompute no_recompute_layers recompute_mtp_granularity recompute_mtp_method "
    "recompute_mtp_modules use_recompute use_recompute_mtp use_recompute_moe "
    "use_recompute_loss_fn use_rms_qkv_recompute vit_num_recompute_layers pp_recompute_interval "
    "offload_recompute_inputs offload_optim offload_queue offload_folder "
    "tensorwise_offload_optimizer low_cpu_mem_usage pre_alloc_memory load_via_cpu device_map "
    "quantization_device_map init_config release_grads gc_interval torch_empty_cache_steps "
    "split_pieces max_tensor_mem "
    "eval_accumulation_steps eval_do_concat_batches eval_use_gather_object batch_eval_metrics "
    // Loading data. Packing sees all the examples at once, and evaluation scores each row by
    // itself.
    "dataset_num_proc n_process dataloader_num_workers dataloader_pin_memory "
    "dataloader_persistent_workers dataloader_prefetch_factor dataloader_multiprocessing_context "
    "dataloader_in_order prefetch_factor batching_workers preprocessing_num_workers "
    "preprocessing_batch_size dataset_batch_size overwrite_cache data_impl packed_idx_cache_dir "
    "streaming dataset_streaming lazy_data_processing distributed_dataloader share_folder "
    "data_shared_file_system skip_warmup warmup_only_rank0 use_fast_tokenizer processor_use_fast "
    "trust_remote_code remove_unused_columns label_names model_max_length max_length buffer_size "
    "binpacking greedy_intokens packing_interval in_tokens_batching eval_packing "
    "assistant_only_loss "
    "max_estimate_samples estimation_output_file num_of_gpus lazy data_load_process_num "
    // The weights of evaluation files count only in a mix, where they are refused. PaddleFormers
    // overwrites lora from fine_tuning. dataset_name is left only where train_dataset_path replaces
    // it.
    "eval_dataset_prob lora dataset_name "
    // A PiSSA adapter is always saved as plain LoRA on the original base.
    "pissa_convert "
    // Quantization scales keep the weights' own 16 bits, which is exact and nearly as small.
    "double_quantization qlora_weight_double_quant use_bnb_nested_quant bnb_4bit_quant_storage "
    "qlora_weight_double_quant_block_size "
    // Logs, trackers and profilers.
    "run_name project plot_loss include_num_input_tokens_seen include_effective_tokens_per_second "
    "include_tokens_per_second include_for_metrics prediction_loss_only count_trained_tokens "
    "log_level log_level_replica log_on_each_node logging_nan_inf_filter log_global_grad_norm "
    "global_logging_interval enable_global_training_logs record_optimizer_stat moe_logging "
    "internal_medicine_monitors internal_medicine_monitor_interval metrics_output_path "
    "print_param_status debug skip_memory_metrics skip_profile_timer timer profile_step_start "
    "profile_step_end profile_modules enable_torch_profiler profiler_output_dir "
    "profiler_wait_steps profiler_warmup_steps profiler_active_steps profiler_repeat "
    "profiler_record_shapes profiler_profile_memory profiler_with_stack trackio_space_id "
    "trackio_bucket_id trackio_static_space_id wandb_api_key wandb_http_proxy use_swanlab "
    "swanlab_project swanlab_workspace swanlab_run_name swanlab_mode swanlab_api_key "
    "swanlab_logdir swanlab_lark_webhook_url swanlab_lark_secret enable_optimizer_timer "
    // The peers' own checkpoint formats, and how they are written.
    "save_safetensors "
    "save_checkpoint_format load_checkpoint_format unified_checkpoint save_ckpt_as_hf "
    "export_device use_huggingface_model copy_custom_file_list use_async_save output_signal_dir "
    "save_on_each_node save_last_step save_rng_states enable_jit_checkpoint "
    "restore_callback_states_from_checkpoint save_sharded_model load_sharded_model "
    "load_sharded_model_remap_parameter_name save_sharding_stage1_model_include_freeze_params "
    "ordered_save_group_size optim_shard_num force_reshard_pp replicate_saved_into_local "
    "flex_ckpt_comm_method auto_parallel_resume_form_hybrid_parallel enable_zero_cost_checkpoint "
    "zcc_workers_num zcc_pipeline_hooks_capacity_usage flash_device_save_steps "
    "save_hf_memory_growth_threshold same_data sampling_wo_replacement_data_resuming "
    // Ways to share out the same work. All data ranks shard together.
    "fsdp fsdp_config fsdp_transformer_layer_cls_to_wrap accelerator_config parallelism_config "
    "use_mca use_hyper_parallel hyper_parallel_args use_distributed_optimizer overlap_grad_reduce "
    "overlap_param_gather ray_num_workers ray_init_kwargs ray_run_name ray_storage_path "
    "resources_per_worker placement_strategy master_addr master_port local_rank ddp_backend "
    "ddp_bucket_cap_mb ddp_broadcast_buffers ddp_static_graph ddp_find_unused_parameters "
    "ignore_bias_buffers dist_config.cp_mode sharding_parallel_size sharding_parallel_degree "
    "sharding_degree sharding_parallel_config sharding_parallel_mesh_dimension "
    "sharding_comm_buffer_size_MB sharding_comm_group_call_opt sharding_offload_opt_buffersize_GB "
    "data_parallel_config tensor_parallel_config sequence_parallel_config "
    "pipeline_parallel_config nccl_comm_group_config hybrid_parallel_topo_order "
    "enable_auto_parallel use_intermediate_api auto_parallel_sync_shared_params overlap_p2p_comm "
    "batch_p2p_comm non_batch_p2p_comm partial_send_recv p2p_cache_shape send_recv_overlap "
    "clear_every_step_cache variable_seq_lengths best_unbalanced_scheduler "
    "forward_backward_overlap_scheduler split_backward use_dualpipev reorder_pipeline_priority "
    "disable_pipeline_warmup num_empty_layers_add_in_head num_empty_layers_add_in_tail "
    "add_tail_layers enable_mtp_magic_send pp_seg_method pp_release_grads pp_delay_scale_loss "
    "pp_need_data pp_need_data_degree pp_sharding_comm_overlap pp_sync_param pp_sync_moment "
    "balanced_image_preprocess tp_delay_scale_loss tp_sync_param tp_sync_moment "
    "tp_async_allreduce tensor_parallel_output tensor_parallel_rank mp_async_allreduce "
    "mp_skip_c_identity mp_fused_linear_param_grad_add replace_with_c_embedding "
    "replace_with_parallel_cross_entropy sp_async_reduce_scatter "
    "sp_allreduce_avg_in_gradinent_scale use_sp_callback split_inputs_sequence_dim "
    "fuse_sequence_parallel_allreduce cp_balance_mode cp_comm_type dp_comm_overlap "
    "dp_allreduce_avg_in_gradinent_scale gradient_sync_after_accumulate sync_grad split_param "
    "split_norm_comm overlap tensor_fusion fuse_optimizer_states stage1_overlap "
    "stage1_tensor_fusion stage1_broadcast_overlap stage1_allgather_overlap stage1_reduce_avg "
    "stage2_overlap sd_release_grads sd_sharding_comm_overlap sd_shardingv1_comm_overlap "
    "use_expert_parallel expert_tensor_model_parallel_size expert_tensor_parallel_degree "
    "moe_group moe_ep_barrier moe_shared_expert_overlap moe_multimodal_dispatch_use_allgather "
    "moe_with_send_router_loss use_async_a2a use_combine_before_a2a use_ep_comm_overlap "
    "use_train_part_sharding text_use_train_part_sharding ep_communication_type "
    "data_parallel_size data_parallel_degree dist_config.dp_size dist_config.mp_replicate_size "
    "dist_config.mp_shard_size dist_config.timeout dist_config.offload_params "
    "dist_config.pin_memory dist_config.reshard_after_forward "
    // Other engines' memory, ports and parsers.
    "sample_backend vllm_maxlen vllm_gpu_util vllm_enforce_eager vllm_max_lora_rank sglang_maxlen "
    "sglang_mem_fraction sglang_tp_size sglang_lora_backend max_model_len metrics_port "
    "engine_worker_queue_port use_warmup gpu_memory_utilization enable_mm limit_mm_per_prompt "
    "reasoning_parser tool_call_parser max_num_batched_tokens block_size kv_cache_ratio "
    "load_choices server_tp_degree stream stream_options "
    // TRL's ways to generate. Here the trained weights themselves do it.
    "use_vllm vllm_mode vllm_model_impl vllm_enable_sleep_mode vllm_server_base_url "
    "vllm_server_host vllm_server_port vllm_server_timeout vllm_group_port "
    "vllm_gpu_memory_utilization vllm_max_model_length vllm_tensor_parallel_size "
    "vllm_importance_sampling_correction vllm_importance_sampling_mode "
    "vllm_importance_sampling_clip_max vllm_importance_sampling_clip_min "
    "vllm_importance_sampling_cap use_transformers_paged use_transformers_continuous_batching "
    "transformers_continuous_batching_config cache_implementation ds3_gather_for_generation "
    "cast_lm_head_to_fp32 num_completions_to_print log_unique_prompts log_multimodal "
    // FP8 products are emulated in one way, whichever library a recipe names.
    "fp8_backend fp8_enable_fsdp_float8_all_gather fp8_wgrad fp8_format_type "
    "fp8_force_clear_state fp8_mem_configs fp8_fused_ops_configs use_fp8_fuse_node "
    "use_quant_before_a2a offload_fp8_expert_master_weight enable_fp8_quantize_analysis "
    "transpose_split_quant "
    // These tune a missing feature, whose own key is refused.
    "galore_target galore_rank galore_update_interval galore_scale galore_proj_type "
    "galore_layerwise apollo_target apollo_rank apollo_update_interval apollo_scale apollo_proj "
    "apollo_proj_type apollo_scale_type apollo_layerwise apollo_scale_front badam_mode "
    "badam_start_block badam_switch_mode badam_switch_interval badam_update_ratio badam_mask_mode "
    "badam_verbose oft_rank oft_block_size oft_target module_dropout "
    "loraplus_lr_embedding asft_alpha eaft_alpha ssa_group_size_ratio kt_lora_expert_num "
    "kt_lora_expert_intermediate_size ppo_buffer_size "
    "ppo_epochs ppo_score_norm ppo_target ppo_whiten_rewards reward_model reward_model_adapters "
    "reward_model_quantization_bit reward_model_type num_comparisons use_cls mask_out_eos_token "
    "f_alpha_divergence_coef discopop_tau ref_model_mixup_alpha ref_model_sync_steps "
    "moe_token_drop_policy moe_pad_expert_input_to_capacity moe_use_aux_free_update_coef "
    "length_column_name dataset_output_dir text_dataset_prob generation_max_length "
    "generation_num_beams eval_num_beams task_dir lang n_shot save_dir download_mode "
    "save_hf_total_limit zcc_ema_interval zcc_ema_loss_threshold online_merge_ema "
    "export_quantization_dataset export_quantization_nsamples export_quantization_maxlen "
    "hub_token hub_private_repo hub_model_id hub_strategy hub_always_push hub_revision "
    "ms_hub_token om_hub_token pdc_download_timeout hadamard_block_size apply_online_actscale_step "
    "actscale_moving_rate lorapro_x_mode lorapro_scaling_factor vera_rank lokr_dim "
    "num_prefix_tokens aistudio_repo_id aistudio_repo_private aistudio_repo_license aistudio_token "
    "sapo_temperature_neg sapo_temperature_pos vespo_k_pos vespo_lambda_pos vespo_k_neg "
    "vespo_lambda_neg entropy_coef_min entropy_coef_max entropy_coef_delta entropy_target "
    "rope_scaling_factor strategy_type strategy_name save_generation_output "
    // These are for video files and sound in a conversation, which are refused in the data, or for
    // ERNIE's own data readers, which are not used.
    "video_max_pixels video_min_pixels video_fps video_maxlen video_min_frames video_max_frames "
    "video_target_frames video_frames_sample use_audio_in_video audio_sampling_rate "
    "render_timestamp corpus_name prompt_dir serialize_output im_prefix_length image_token_len "
    "image_dtype variable_resolution factor num_consecutive shuffle_consecutive "
    "modality_interleave pseudo_sampling_prob trigger_data_prob min_shot max_shot "
    "vocab_path base_seq_length global_shuffle_num_examples ";

}  // namespace

std::span<const std::string> inert_keys() {
  static const std::vector<std::string> kKeys = split_list(kInertKeys, ' ');
  return kKeys;
}

}  // namespace proa
