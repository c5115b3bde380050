// The features of other trainers that Proa lacks, with the keys that ask for them.
#include <array>
#include <vector>

#include "core/strings.h"
#include "recipe/peer_keys.h"

namespace proa {
namespace {

// Each of `keys` is KEY, which asks whenever it is set; KEY=A,B, which asks unless it is A or B; or
// KEY:A,B, which asks only if it is.
struct MissingFeature {
  std::string_view name;
  std::string_view keys;
  std::string_view instead;
};

constexpr auto kMissingFeatures = std::to_array<MissingFeature>({
    // Objectives.
    {"a reward model by this key", "model_class=llm lora_task_type=causal_lm", "stage: RM"},
    {"PPO", "stage:ppo"},
    {"another loss for GRPO",
     "loss_type:bnpo,cispo,sapo,luspo,vespo delta importance_sampling_level=token "
     "multi_objective_aggregation=sum_then_normalize top_entropy_quantile=1 entropy_coef=0 "
     "use_adaptive_entropy=false off_policy_mask_threshold"},
    {"other sampling", "generation_kwargs vllm_structured_outputs_regex num_generations_eval=1"},
    {"template variables by recipe", "chat_template_kwargs",
     "enable_thinking, or a column of that name"},
    {"distillation on the teacher's samples", "seq_kd=false",
     "proa generate --input to write them"},
    {"a change to the teacher by recipe", "teacher_model_init_kwargs teacher_model_revision=main"},
    {"a pretraining program for one family", "stage:dsv3_pretrain,ernie_pretrain,auto-parallel",
     "stage: PT"},
    {"the DFT loss", "use_dft_loss=false loss_type:dft"},
    {"the ASFT loss", "use_asft_loss=false"},
    {"the EAFT loss", "use_eaft_loss=false"},
    {"label smoothing of tokens", "label_smoothing_factor=0"},
    {"another weighting of tokens", "token_balance_loss=false average_tokens_across_devices=true"},
    {"a loss on padding", "ignore_pad_token_for_loss=true"},
    {"another preference loss",
     "loss_type:exo_pair,robust,bco_pair,aot,aot_pair,aot_unpaired,apo_zero,apo_down,discopop,sft,"
     "sigmoid_norm loss_weights=1 pref_bco_weight=0 ld_alpha offset_alpha=0 normalize_logps=false "
     "ignore_eos_token=false use_weighting=false f_divergence_type=reverse_kl"},
    {"a separate reference model", "ref_model ref_model_adapters ref_model_quantization_bit"},
    {"a moving reference model", "ref_model_update_steps=-1 sync_ref_model=false"},
    // Methods.
    {"OFT", "fine_tuning:oft"},
    {"LoRA-Pro", "lorapro=false"},
    {"VeRA", "vera=false"},
    {"LoKr", "lokr=false lokr_path"},
    {"prefix tuning", "prefix_tuning=false prefix_path"},
    {"ReFT", "reft=false"},
    {"PoSE", "use_pose_convert=false"},
    {"MoRA", "use_mora=false"},
    {"MoSLoRA", "lora_use_mixer=false"},
    {"LoRA on named parameters", "lora_target_parameters", "lora_target"},
    {"an adapter in a subfolder", "adapter_folder", "that folder as lora_path"},
    {"an adapter to merge by this name", "lora_model_path", "proa export with lora_path"},
    {"LLaMA Pro", "use_llama_pro=false"},
    {"mixture of depths", "mixture_of_depths"},
    {"shifted sparse attention", "shift_attn=false use_ssa=false"},
    {"RoPE scaling by recipe", "rope_scaling=none use_long_sequence_strategies=false",
     "rope_scaling in config.json"},
    {"another quantization",
     "quantization_method=bnb,bitsandbytes quant_config.name=bnb,auto quantization_type=nf4 "
     "bnb_4bit_quant_type=nf4 compute_type:wint4/8 merge_with_qdq_base_model=false "
     "qlora_weight_blocksize=64 weight_quantize_algo:fp4,llm.int8 quantization_bit:1,2,3,5,6"},
    {"other FP8 products",
     "quant_input_grad=false quant_weight_grad=false use_fp8_mlp=false apply_hadamard=false"},
    {"KTransformers",
     "use_kt=false infer_backend=huggingface,hf,vllm,sglang kt_weight_path "
     "kt_expert_checkpoint_path kt_use_lora_experts=false"},
    {"dropout by recipe",
     "hidden_dropout_prob=0 attention_probs_dropout_prob=0 moe_dropout_prob=0 "
     "dropout_warmup_steps=0",
     "the rates in config.json"},
    {"a change to the model by recipe",
     "model_init_kwargs ernie_model_config vision_config fp32_residual_connection=false "
     "no_rope_freq=false position_embedding_type=rope gated_linear_unit=true normalization=rmsnorm "
     "softmax_scale softmax_type=vanilla init_method output_layer_init_method "
     "embedding_init_method embedding_init_method_std=0.02 rope_3d=true aoa_config "
     "moe_num_experts=0 moe_k=2 moe_gate=top2_fused",
     "config.json"},
    {"other new tokens", "add_tokens new_special_tokens_config init_special_tokens=noise_init",
     "add_special_tokens"},
    {"other tokenizer settings", "split_special_tokens=false eos_token tokenizer tokenizer_name",
     "tokenizer_name_or_path"},
    // Optimizers and schedules.
    {"GaLore", "use_galore=false optim_target_modules"},
    {"APOLLO", "use_apollo=false"},
    {"BAdam", "use_badam=false"},
    {"Adam-mini", "use_adam_mini=false"},
    {"another optimizer",
     "optim:adamw_torch_4bit,galore_adamw_8bit,rmsprop_bnb,adafactor,adagrad,rmsprop,lion_32bit,"
     "lion_8bit,paged_lion_32bit,paged_lion_8bit,"
     "ademamix,lomo,adalomo,grokadamw,schedule_free_adamw,schedule_free_sgd,stable_adamw,"
     "galore_adamw,apollo_adamw,adamw_mini optim_args muon_ns_coeffs adaptive_norm_clip=false"},
    {"16-bit moments", "use_lowprecision_moment=false", "optim: adamw_8bit"},
    {"another schedule",
     "lr_scheduler_type:cosine_with_restarts,inverse_sqrt,reduce_lr_on_plateau,greedy,"
     "warmup_stable_decay,cosine_warmup_with_min_lr lr_scheduler=cosine decay_function=half_life "
     "num_decay_steps num_stable_steps timescale warmup_lr_rate"},
    {"learning rates by layer",
     "layerwise_lr_decay_bound=1 moe_gate_lr_ratio vit_lr_ratio visual_ld "
     "hybrid_parallel_expert_grad_scale"},
    {"an average of the weights", "zcc_save_ema_coef sharded_model_from_ema=false"},
    {"other freezing", "freeze_training=false train_emb_only=0 train_moe_only=false",
     "frozen_modules"},
    // Experts and multi-token prediction.
    {"another routing of experts",
     "moe_router_load_balancing_type=seq_aux_loss moe_router_force_load_balancing=false "
     "using_fake_gate=false moe_use_hard_gate=false moe_group_experts=false "
     "moe_expert_capacity_factor=0 expert_max_capacity=4294967296 expert_min_capacity=1"},
    {"another loss for routers",
     "router_z_loss_coef=0 moe_z_loss_lambda=0 moe_orthogonal_loss_lambda=0 "
     "use_ortho_loss_callback=false"},
    {"balancing by this switch", "moe_use_aux_free=false", "moe_router_bias_update_rate"},
    {"MTP heads without their loss", "add_mtp_loss=true mtp_load_weight_only=false",
     "num_nextn_predict_layers: 0"},
    {"other MTP heads",
     "mtp_num_layers=0 mtp_distillation_loss=false mtp_attention_flexible=false "
     "use_dense_mtp=false",
     "num_nextn_predict_layers"},
    // Data.
    {"another kind of dataset",
     "dataset_type=iterable,map,pretrain custom_register_path dataset_kwargs "
     "offline_dataset_path text_dataset_path data_filelist data_weights datasets "
     "dataset_name_or_path "
     "task_name",
     "train_dataset_path"},
    {"a config or split without dataset_name",
     "dataset_config dataset_train_split=train dataset_test_split=test",
     "ID:CONFIG:SPLIT as the dataset's path"},
    {"documents by this switch", "autoregressive=false", "stage: PT"},
    {"a stored tokenization", "tokenized_path make_offline_data=false", "data_cache"},
    {"attention across packed examples", "use_global_causal_attn=false"},
    {"conversations without a template", "use_template=true", "prompt/completion rows"},
    {"other turns of a conversation",
     "split_multi_turn=false encode_one_turn=true preserve_thinking=false"},
    {"a default system message in data", "default_system", "a system column"},
    {"a format of tools apart from the template", "tool_format"},
    {"another order of rows",
     "dataloader_shuffle=true group_by_length=false sortish_sampler=false "
     "train_sampling_strategy:group_by_length",
     "random_shuffle"},
    {"a seed for the data alone", "data_seed", "seed"},
    {"dropping or skipping batches",
     "dataloader_drop_last=false ignore_data_skip=false skip_data_intervals"},
    {"batches of a number of tokens", "batching_strategy=normal,padding_free", "packing"},
    {"a search for the batch size", "auto_find_batch_size=false", "max_memory"},
    {"another packing", "packing_strategy=bfd,ffd"},
    {"tiles of an image", "image_do_pan_and_scan=false crop_to_patches=false"},
    {"ERNIE-VL's own preprocessing",
     "max_pixels min_pixels adaptive_max_imgtoken_option adaptive_max_imgtoken_rate "
     "use_pic_id=true spatial_conv_size=2 one_sample_in_one_seq=false "
     "drop_untrainble_sample=false sft_shift_by_one=false load_args_from_api=false "
     "modality_ratio vision_model_name_or_path add_sys_token=false drop_history_with_k=false "
     "example_from_same_task_prob=0"},
    // Evaluation and reports.
    {"generation during evaluation by this key", "eval_with_do_generation=false", "metrics"},
    {"a benchmark's scores", "task", "lm-evaluation-harness on proa serve"},
    {"token accuracy", "compute_accuracy=false"},
    {"a score for each dataset", "eval_on_each_dataset=false"},
    {"other times to evaluate", "eval_on_start=false eval_delay=0 minimum_eval_times",
     "eval_steps"},
    {"other times to log", "logging_strategy=steps", "logging_steps"},
    {"other times to save", "save_hf_steps=-1,0 save_epochs save_strategy:best", "save_steps"},
    {"a benchmark run",
     "autotuner_benchmark=false sft_benchmark=false dpo_benchmark=false "
     "benchmark=false reshard_save_then_exit=false"},
    // Models and checkpoints.
    {"another hub", "download_hub=huggingface pdc_download_ckpt=false", "HF_ENDPOINT"},
    {"a revision by key", "model_revision=main", "model_name_or_path: ID@REVISION"},
    {"a token by key", "hf_hub_token", "HF_TOKEN"},
    {"an upload to the Hub",
     "push_to_hub=false export_hub_model_id hf_hub_id save_to_aistudio=false"},
    {"a GPTQ export by this key", "export_quantization_bit", "quant_type and do_gptq"},
    {"an export in another type", "infer_dtype=auto"},
    {"an export at the end of training", "do_export=false", "proa export"},
    {"a merge by this file", "mergekit_task_config", "proa merge"},
    {"a merge in other steps",
     "merge_type=linear sparsify_type merge_prefix=model slerp_normalize_eps=1e-8", "merge_method"},
    {"other model files",
     "export_legacy_format=false convert_from_hf=true "
     "save_to_hf=true copy_tokenizer=true save_tokenizer=true copy_file_list"},
    {"resuming without the optimizer",
     "ignore_load_lr_and_optim=false resume_from_huggingface_ckpt load_from_hf=false "
     "dist_config.dcp_path",
     "the checkpoint as model_name_or_path"},
    {"segment parallelism", "sep_parallel_degree=1,-1 sep_parallel_size=1,-1",
     "context_parallel_size"},
    {"an engine's own settings", "vllm_config sglang_config generation_config"},
});

}  // namespace

std::span<const UnimplementedKey> unimplemented_keys() {
  static const std::vector<UnimplementedKey> kKeys = [] {
    std::vector<UnimplementedKey> keys;
    for (const auto& [feature, entries, instead] : kMissingFeatures) {
      for (const std::string& entry : split_list(entries, ' ')) {
        const size_t mark = entry.find_first_of("=:");
        UnimplementedKey& key = keys.emplace_back(UnimplementedKey{
            .name = entry.substr(0, mark), .feature = feature, .instead = instead});
        if (mark != std::string::npos)
          (entry[mark] == '=' ? key.neutral : key.asking) = entry.substr(mark + 1);
      }
    }
    return keys;
  }();
  return kKeys;
}

}  // namespace proa
