"""Published models' sizes, under the keys of their makers' configs."""


def sized(model_type, *sizes, **more):
    keys = ["vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"]
    keys += ["num_attention_heads", "num_key_value_heads"]
    given = {key: size for key, size in zip(keys, sizes, strict=True) if size}
    return dict(model_type=model_type) | given | more


def windows(period, times):
    return (["sliding_attention"] * (period - 1) + ["full_attention"]) * times


def yarn(factor, context, **more):
    return dict(rope_type="yarn", factor=factor, original_max_position_embeddings=context, **more)


GLM = dict(moe_intermediate_size=1536, n_shared_experts=1, topk_method="noaux_tc")
GLM |= dict(num_nextn_predict_layers=1, rope_scaling=None, n_group=1, topk_group=1)
LATENT = GLM | dict(kv_lora_rank=512, qk_nope_head_dim=192, qk_rope_head_dim=64, v_head_dim=256)
GLM5 = LATENT | dict(head_dim=192, q_lora_rank=2048, moe_intermediate_size=2048, moe_layer_freq=1)
GLM5 |= dict(n_routed_experts=256, num_experts_per_tok=8, first_k_dense_replace=3, index_topk=2048)
GLM5 |= dict(index_n_heads=32, index_head_dim=128, index_topk_freq=4, index_skip_topk_offset=3)
GLM5 |= dict(index_topk_pattern=None, indexer_rope_interleave=True, moe_router_dtype="float32")
FLASH = LATENT | dict(q_lora_rank=768, n_routed_experts=64, num_experts_per_tok=4, head_dim=64)
HYBRID = dict(head_dim=256, linear_num_value_heads=48, partial_rotary_factor=0.25)
HYBRID |= dict(full_attention_interval=4, mtp_num_hidden_layers=1, mamba_ssm_dtype="float32")
QWEN4 = HYBRID | dict(indexer_n_heads=4, indexer_kv_heads=1, indexer_head_dim=128, hc_lowrank=320)
QWEN4 |= dict(indexer_budget=2048, indexer_compress_ratio=4, output_gate_type="sigmoid")
QWEN4 |= dict(num_experts=512, num_experts_per_tok=10, moe_intermediate_size=640, hc_count=4)
QWEN4 |= dict(shared_expert_intermediate_size=640, ple_layer_ids=[2], ple_embed_dim=2560)
QWEN4 |= dict(ngram_vocab_size_base=20_000_000, split_ngram_parts=128, eos_token_id=248044)
QWEN4 |= dict(layer_types=(["linear_attention"] * 3 + ["full_attention"]) * 12)
GEMMA4 = dict(head_dim=256, global_head_dim=512, layer_types=windows(5, 7), num_kv_shared_layers=20)
GEMMA4 |= dict(use_double_wide_mlp=True, hidden_size_per_layer_input=256)
GEMMA4 |= dict.fromkeys(["num_experts", "top_k_experts", "num_global_key_value_heads"])
LFM2 = dict(block_ff_dim=12288, block_auto_adjust_ff_dim=True, block_ffn_dim_multiplier=1.0)
LFM2 |= dict(full_attn_idxs=[2, 5, 8, 10, 12, 14], block_multiple_of=256, conv_L_cache=3)
PHI4 = dict(rope_scaling=dict(type="longrope", short_factor=[1.0] * 48, long_factor=[2.0] * 48))
PHI4 |= dict(partial_rotary_factor=0.75, sliding_window=262144, max_position_embeddings=131072)
TIED = dict(tie_word_embeddings=True)
MINISTRAL3 = TIED | dict(head_dim=128, sliding_window=None, max_position_embeddings=262144)
MINISTRAL3["rope_parameters"] = yarn(16.0, 16384, rope_theta=1e6, llama_4_scaling_beta=0.1)
OLMO3 = dict(layer_types=windows(4, 8), rope_scaling=yarn(8.0, 8192, attention_factor=1.2))

PUBLISHED = {
    "GLM-5.2": sized("glm_moe_dsa", 154880, 6144, 12288, 78, 64, 64, **GLM5),
    "GLM-4.7-Flash": sized("glm4_moe_lite", 154880, 2048, 10240, 47, 20, 20, **FLASH),
    "Qwen3.8-27B": sized(
        "qwen3_5_text", 248320, 5120, 17408, 64, 24, 4, **HYBRID, output_gate_type="swish"
    ),
    "Qwen3.8-Flash-Next": sized("qwen4_exp_text", 248320, 2560, None, 48, 24, 2, **QWEN4),
    "gemma-2-9b": sized("gemma2", 256000, 3584, 14336, 42, 16, 8, sliding_window_size=4096),
    "gemma-4-E2B": sized("gemma4_text", 262144, 1536, 6144, 35, 8, 1, **GEMMA4),
    "LFM2-1.2B": sized("lfm2", 65536, 2048, None, 16, 32, 8, **LFM2),
    "Phi-4-mini": sized("phi3", 200064, 3072, 8192, 32, 24, 8, **PHI4, **TIED),
    "Ministral-3-3B": sized("ministral3", 131072, 3072, 9216, 26, 32, 8, **MINISTRAL3),
    "Mixtral-8x7B": sized("mixtral", 32000, 4096, 14336, 32, 32, 8, router_jitter_noise=0.0),
    "Olmo-3-7B": sized("olmo3", 100278, 4096, 11008, 32, 32, 32, **OLMO3),
}
