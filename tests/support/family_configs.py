"""A tiny config for each family, and for each setting that changes its maths.

Sizes differ from one another, so that no transpose can pass. Windows and top-k's are shorter than
the rows.
"""

VOCABULARY = 37

LLAMA = dict(
    model_type="llama",
    vocab_size=VOCABULARY,
    hidden_size=18,
    intermediate_size=23,
    num_hidden_layers=2,
    num_attention_heads=3,
    num_key_value_heads=1,
    max_position_embeddings=1024,
    rms_norm_eps=1e-3,
)
WIDE_HEADS = LLAMA | dict(head_dim=12, num_hidden_layers=1)
GPT2 = dict(model_type="gpt2", vocab_size=VOCABULARY, n_embd=15, n_head=3, n_layer=2, n_inner=23)
GPT2 |= dict(n_positions=40, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
GPT2 |= dict(bos_token_id=0, eos_token_id=0)
LLAMA3 = dict(factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, rope_type="llama3")
YARN = dict(factor=4.0, rope_type="yarn", original_max_position_embeddings=256)
LONGROPE = dict(type="longrope", short_factor=[1.0, 1.5, 2.5], long_factor=[9.0, 9.0, 9.0])

SMALL = LLAMA | dict(hidden_size=12, intermediate_size=7, num_attention_heads=2, eos_token_id=2)
GEMMA = SMALL | dict(model_type="gemma3_text", head_dim=4, query_pre_attn_scalar=3)
GEMMA |= dict(sliding_window=7, sliding_window_pattern=2, rms_norm_eps=0.2)
SIGLIP = dict(hidden_size=2, intermediate_size=2, num_hidden_layers=1, num_attention_heads=1)
SIGLIP |= dict(image_size=2, patch_size=1, vision_use_head=False)
MOE = SMALL | dict(moe_intermediate_size=5, num_experts_per_tok=2)
QWEN_MOE = MOE | dict(num_experts=4, shared_expert_intermediate_size=3)
DEEPSEEK_MOE = MOE | dict(n_routed_experts=6, n_group=3, topk_group=2, first_k_dense_replace=1)
DEEPSEEK_MOE |= dict(moe_intermediate_size=4, num_experts_per_tok=3, routed_scaling_factor=1.7)
DEEPSEEK = DEEPSEEK_MOE | dict(model_type="deepseek_v3", num_key_value_heads=2, q_lora_rank=5)
DEEPSEEK |= dict(kv_lora_rank=7, qk_nope_head_dim=3, qk_rope_head_dim=4, v_head_dim=5)
DEEPSEEK |= dict(rope_scaling=YARN | dict(mscale=1.0, mscale_all_dim=0.7))
INDEXER = dict(index_n_heads=14, index_head_dim=6)
# transformers builds this family's prediction layer only when told all of this.
V32_PREDICTOR = dict(num_nextn_predict_layers=1, num_mtp_layers=1)
V32_PREDICTOR |= dict(mtp_layer_types=["indexed_attention"], mtp_mlp_layer_types=["sparse"])
GPT_OSS = SMALL | dict(model_type="gpt_oss", head_dim=4, num_local_experts=4, num_experts_per_tok=2)
GPT_OSS |= dict(sliding_window=7, swiglu_limit=0.9, rope_scaling=YARN | dict(truncate=False))
V4 = MOE | INDEXER | dict(model_type="deepseek_v4", head_dim=6, qk_rope_head_dim=4, q_lora_rank=5)
V4 |= dict(o_groups=2, o_lora_rank=4, sliding_window=7, n_routed_experts=3, swiglu_limit=0.9)
V4 |= dict(hc_mult=3, hc_sinkhorn_iters=3, num_hash_layers=1, index_topk=2, rope_scaling=YARN)
V4 |= dict(compress_rope_theta=900.0, compress_rate_hca=6, rms_norm_eps=0.05)
del V4["intermediate_size"]
DELTA_NET = dict(head_dim=8, full_attention_interval=2, linear_num_key_heads=2)
DELTA_NET |= dict(linear_num_value_heads=4, linear_key_head_dim=5, linear_value_head_dim=3)
QWEN4 = DELTA_NET | dict(hc_count=3, hc_lowrank=5, partial_rotary_factor=0.5)
QWEN4 |= dict(num_attention_heads=4, num_key_value_heads=2, indexer_n_heads=14, indexer_kv_heads=1)
QWEN4 |= dict(indexer_head_dim=6, indexer_budget=6, indexer_compress_ratio=3)
NGRAMS = dict(ple_layer_ids=[1], ple_embed_dim=8, heads_per_ngram=2, ple_conv_kernel_size=3)
NGRAMS |= dict(ngram_vocab_size_base=10, make_ngram_vocab_size_divisible_by=8, split_ngram_parts=3)
GEMMA4 = SMALL | dict(model_type="gemma4_text", head_dim=4, global_head_dim=8, sliding_window=7)
GEMMA4 |= dict(final_logit_softcapping=2.0, rms_norm_eps=0.2)
ALTERNATING = ["sliding_attention", "full_attention"]
PROPORTIONAL = dict(rope_type="proportional", partial_rotary_factor=0.5, rope_theta=90.0)
GLM5 = DEEPSEEK | dict(n_routed_experts=4, n_group=1, topk_group=1)

CONFIGS = {
    "llama": LLAMA | dict(attention_bias=True, mlp_bias=True),
    "llama_tied": LLAMA | dict(tie_word_embeddings=True, hidden_act="gelu"),
    "llama3": WIDE_HEADS
    | dict(rope_theta=500.0, rope_scaling=LLAMA3 | dict(original_max_position_embeddings=64)),
    "linear": WIDE_HEADS | dict(rope_theta=300.0, rope_scaling=dict(type="linear", factor=2.5)),
    "yarn": WIDE_HEADS | dict(rope_parameters=YARN | dict(rope_theta=700.0)),
    "qwen2": LLAMA
    | dict(model_type="qwen2", use_sliding_window=True, sliding_window=7, max_window_layers=1),
    "qwen3": LLAMA
    | dict(model_type="qwen3", head_dim=6, num_attention_heads=4, num_key_value_heads=2),
    "gpt2": GPT2,
    "gpt2_bare": GPT2 | dict(scale_attn_by_inverse_layer_idx=True, activation_function="relu"),
    "mistral": SMALL | dict(model_type="mistral", sliding_window=7),
    "olmo2": SMALL | dict(model_type="olmo2", attention_bias=True),
    "granite": SMALL
    | dict(model_type="granite", embedding_multiplier=3.0, residual_multiplier=0.4)
    | dict(attention_multiplier=0.2, logits_scaling=1.5, mlp_bias=True),
    "phi3": SMALL
    | dict(model_type="phi3", hidden_size=16, pad_token_id=3, sliding_window=7)
    | dict(partial_rotary_factor=0.75, rope_scaling=LONGROPE, original_max_position_embeddings=800),
    "gemma3_text": GEMMA
    | dict(rope_local_base_freq=50.0, rope_scaling=dict(rope_type="linear", factor=2.0)),
    "gemma3": dict(model_type="gemma3", vision_config=SIGLIP, mm_tokens_per_image=1)
    | dict(text_config=GEMMA | dict(rope_parameters=dict(full_attention=YARN))),
    "ernie4_5": SMALL | dict(model_type="ernie4_5", head_dim=4, use_bias=True),
    "ernie4_5_moe": SMALL
    | dict(model_type="ernie4_5_moe", moe_intermediate_size=5, moe_num_experts=4, moe_k=2),
    "qwen2_moe": QWEN_MOE
    | dict(model_type="qwen2_moe", use_sliding_window=True, sliding_window=7, mlp_only_layers=[1]),
    "qwen3_moe": QWEN_MOE | dict(model_type="qwen3_moe", head_dim=4, norm_topk_prob=True),
    "qwen3_next": QWEN_MOE
    | dict(model_type="qwen3_next", head_dim=8, full_attention_interval=2, decoder_sparse_step=2)
    | dict(linear_num_key_heads=2, linear_num_value_heads=4)
    | dict(linear_key_head_dim=5, linear_value_head_dim=3),
    "glm4_moe": DEEPSEEK_MOE
    | dict(model_type="glm4_moe", head_dim=8, attention_bias=True, use_qk_norm=True)
    | dict(n_routed_experts=4, n_group=1, topk_group=1, num_nextn_predict_layers=2),
    "gpt_oss": GPT_OSS,
    "gpt_oss_mxfp4": GPT_OSS
    | dict(hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_local_experts=3)
    | dict(dtype="float32", quantization_config=dict(quant_method="mxfp4")),
    "deepseek_v3": DEEPSEEK | dict(num_nextn_predict_layers=1, attention_bias=True),
    "deepseek_v3_fp8": DEEPSEEK
    | dict(q_lora_rank=None, kv_lora_rank=8, intermediate_size=8, v_head_dim=6, dtype="float32")
    | dict(rope_interleave=False, norm_topk_prob=False)
    | dict(quantization_config=dict(quant_method="fp8", weight_block_size=[2, 4])),
    "deepseek_v32": DEEPSEEK
    | INDEXER
    | V32_PREDICTOR
    | dict(model_type="deepseek_v32", index_topk=7),
    "deepseek_v4": V4 | dict(num_hidden_layers=3, compress_ratios=[0, 4, 128, 0]),
    # The longest row is one token too long for the short factors.
    "phi3_long": SMALL
    | dict(model_type="phi3", pad_token_id=3, original_max_position_embeddings=30)
    | dict(rope_scaling=LONGROPE),
    "qwen3_5_text": SMALL | DELTA_NET | dict(model_type="qwen3_5_text"),
    "qwen3_5_moe_text": QWEN_MOE | DELTA_NET | dict(model_type="qwen3_5_moe_text"),
    "qwen4_text": SMALL | QWEN4 | dict(model_type="qwen4_text", output_gate_type="sigmoid"),
    "qwen4_moe_text": QWEN_MOE | QWEN4 | NGRAMS | dict(model_type="qwen4_moe_text"),
    "qwen4_exp_text": QWEN_MOE
    | QWEN4
    | dict(model_type="qwen4_exp_text", norm_topk_prob=False, indexer_budget=900),
    "gemma2": GEMMA
    | dict(model_type="gemma2", attn_logit_softcapping=0.3, final_logit_softcapping=0.8),
    "gemma4_text": GEMMA4
    | dict(num_hidden_layers=4, layer_types=2 * ALTERNATING, num_kv_shared_layers=2)
    | dict(hidden_size_per_layer_input=3, vocab_size_per_layer_input=VOCABULARY)
    | dict(use_double_wide_mlp=True),
    "gemma4_experts": GEMMA4
    | dict(enable_moe_block=True, num_experts=4, top_k_experts=2, moe_intermediate_size=5)
    | dict(num_key_value_heads=2, attention_k_eq_v=True, num_global_key_value_heads=1)
    | dict(hidden_size_per_layer_input=0)
    | dict(
        rope_parameters=dict(
            full_attention=PROPORTIONAL,
            sliding_attention=dict(rope_type="default", rope_theta=50.0),
        )
    ),
    "glm_moe_dsa": GLM5
    | INDEXER
    | dict(model_type="glm_moe_dsa", index_topk=7, num_hidden_layers=3, index_topk_pattern="FSF"),
    "glm4_moe_lite": GLM5 | dict(model_type="glm4_moe_lite"),
    "smollm3": SMALL
    | dict(model_type="smollm3", pad_token_id=3, no_rope_layer_interval=2)
    | dict(use_sliding_window=True, sliding_window=7),
    "mixtral": SMALL | dict(model_type="mixtral", num_local_experts=4, sliding_window=7),
    "ministral": SMALL
    | dict(model_type="ministral", head_dim=4, sliding_window=7, layer_types=ALTERNATING),
    "ministral3": SMALL
    | dict(model_type="ministral3", head_dim=4)
    | dict(
        rope_parameters=YARN
        | dict(rope_theta=900.0, original_max_position_embeddings=8, llama_4_scaling_beta=0.7)
    ),
    "olmo3": SMALL
    | dict(model_type="olmo3", sliding_window=7, layer_types=ALTERNATING)
    | dict(rope_theta=500000.0, rope_scaling=YARN, rms_norm_eps=0.2),
    "lfm2": SMALL
    | dict(model_type="lfm2", full_attn_idxs=[1], conv_bias=True, norm_eps=0.01)
    | dict(block_ff_dim=11, block_multiple_of=5),
}
