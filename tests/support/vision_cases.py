"""Small models that see, and the runs in which they are compared with transformers.

A case's folder is as in model_cases. The tokenizer, the images and the rows lie beside the cases.
"""

import base64

import numpy as np
from commands import ROOT, eval_loss, printed, succeed
from family_configs import DELTA_NET, NGRAMS, QWEN4
from layouts import LAYOUTS, PIPELINE, TENSOR
from model_cases import ADAMW, SGD, TOLERANCE, assert_close, check_result, expected
from servers import serving

FIXTURES = ROOT / "tests/fixtures/vision"

LETTERS = "\n .,:?0123456789abcdefghijklmnopqrstuvwxyz"
SPECIAL = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>"]
STOP, OPENING, CLOSING, IMAGE = range(len(LETTERS) + 1, len(LETTERS) + len(SPECIAL))

TEXT = dict(vocab_size=48, hidden_size=24, intermediate_size=20, num_hidden_layers=3)
TEXT |= dict(num_attention_heads=2, num_key_value_heads=2, max_position_embeddings=512)
TEXT |= dict(bos_token_id=None, eos_token_id=STOP)
TOWER = dict(hidden_size=16, intermediate_size=12, patch_size=4, spatial_merge_size=2)
QWEN_TOWER = TOWER | dict(depth=3, num_heads=2, out_hidden_size=24, patch_size=2)
QWEN3_TEXT = TEXT | dict(num_attention_heads=4, head_dim=16, rope_theta=50)
QWEN3_TEXT |= dict(rope_scaling=dict(rope_type="default", mrope_section=[4, 2, 2]))
QWEN3_TOWER = QWEN_TOWER | dict(num_position_embeddings=25, deepstack_visual_indexes=[0, 1])
EXPERTS = dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=6, mlp_only_layers=[1])
FLAT_ROPE = dict(rope_theta=50, rope_scaling=dict(type="mrope", mrope_section=[1, 2, 3]))
SIGLIP = dict(hidden_size=12, intermediate_size=10, num_hidden_layers=2, num_attention_heads=2)
SIGLIP |= dict(patch_size=2, image_size=9)

# These models have a tokenizer of their own, with more marks. It joins line breaks, as theirs do.
MARKS = ["<image>", "<fake_token_around_image>", "<global-img>", "[IMG_BREAK]", "[IMG_END]"]
MARKED_TEXT = TEXT | dict(vocab_size=58, num_hidden_layers=2, pad_token_id=None)
GEMMA_TEXT = MARKED_TEXT | dict(head_dim=8, num_key_value_heads=1, sliding_window=6, pad_token_id=2)
GEMMA_TEXT |= dict(layer_types=["sliding_attention", "full_attention"])
IDEFICS = dict(text_config=MARKED_TEXT | dict(model_type="llama"), vision_config=SIGLIP)
GEMMA4_TEXT = GEMMA_TEXT | dict(global_head_dim=12, use_bidirectional_attention="vision")
GEMMA4_TEXT |= dict(num_hidden_layers=4, layer_types=2 * GEMMA_TEXT["layer_types"])
GEMMA4_TEXT |= dict(hidden_size_per_layer_input=3, vocab_size_per_layer_input=58)
GEMMA4_TEXT |= dict(num_kv_shared_layers=2, hidden_size=12, intermediate_size=8, rms_norm_eps=0.2)
# With the usual epsilon, last bits of such narrow models grow beyond the tolerance in two steps.
GEMMA4_TOWER = dict(hidden_size=16, intermediate_size=6, num_hidden_layers=1, head_dim=8)
GEMMA4_TOWER |= dict(rms_norm_eps=0.2)
GEMMA4_TOWER |= dict(num_attention_heads=2, num_key_value_heads=2, position_embedding_size=140)
GEMMA4_TOWER |= dict(
    patch_size=2, pooling_kernel_size=2, use_clipped_linears=True, standardize=True
)


def after_qwen3(**text):
    rope = dict(rope_type="default", rope_theta=50, mrope_section=[2, 1, 1])
    text = MARKED_TEXT | DELTA_NET | dict(hidden_size=12, intermediate_size=8) | text
    text |= dict(head_dim=16, partial_rotary_factor=0.5, rope_parameters=rope, rms_norm_eps=0.2)
    tower = QWEN_TOWER | dict(depth=1, hidden_size=8, out_hidden_size=12)
    return dict(text_config=text, vision_config=tower | dict(num_position_embeddings=25))


FEW_EXPERTS = dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=4)
FEW_EXPERTS |= dict(shared_expert_intermediate_size=4)
INDEXED = QWEN4 | dict(indexer_head_dim=8)

# Each is spelled as its maker's config.json is: Qwen2.5-VL's and PaddleOCR-VL's are flat.
CONFIGS = {
    "qwen2_5_vl": TEXT
    | FLAT_ROPE
    | dict(vision_config=QWEN_TOWER | dict(window_size=12, fullatt_block_indexes=[1])),
    "qwen3_vl": dict(text_config=QWEN3_TEXT, vision_config=QWEN3_TOWER, tie_word_embeddings=True),
    "qwen3_vl_moe": dict(text_config=QWEN3_TEXT | EXPERTS, vision_config=QWEN3_TOWER),
    "paddleocr_vl": TEXT
    | dict(rope_theta=50, rope_scaling=dict(rope_type="default", mrope_section=[2, 3, 3]))
    | dict(head_dim=16, num_key_value_heads=1, tie_word_embeddings=False)
    | dict(vision_config=TOWER | dict(num_hidden_layers=2, num_attention_heads=2, image_size=22)),
    "ernie4_5_vl_moe": dict(image_start_token_id=OPENING, image_end_token_id=CLOSING)
    | dict(vision_config=TOWER | dict(depth=2, num_heads=1, hidden_size=8, patch_size=3))
    | dict(
        text_config=TEXT
        | dict(moe_num_experts=4, moe_k=2, moe_intermediate_size=[6, 4], moe_num_shared_experts=1)
        | dict(rope_parameters=dict(rope_type="default", rope_theta=50, mrope_section=[2, 2, 2]))
    ),
    "idefics3": IDEFICS,
    "smolvlm": IDEFICS | dict(scale_factor=3, vision_config=SIGLIP | dict(image_size=12)),
    "gemma3": dict(boi_token_index=OPENING, eoi_token_index=CLOSING, mm_tokens_per_image=9)
    | dict(text_config=GEMMA_TEXT | dict(query_pre_attn_scalar=5, num_hidden_layers=2))
    | dict(vision_config=SIGLIP | dict(image_size=12, vision_use_head=False)),
    "mistral3": dict(text_config=MARKED_TEXT | dict(model_type="mistral", sliding_window=None))
    | dict(vision_config=SIGLIP | dict(model_type="pixtral", hidden_size=16, hidden_act="silu"))
    | dict(tie_word_embeddings=False),
    "gemma4": dict(text_config=GEMMA4_TEXT, vision_config=GEMMA4_TOWER)
    | dict(boi_token_id=OPENING, eoi_token_id=CLOSING),
    "qwen3_5": after_qwen3(),
    "qwen3_5_moe": after_qwen3(**FEW_EXPERTS),
    "qwen4": after_qwen3(**INDEXED),
    "qwen4_moe": after_qwen3(**INDEXED | FEW_EXPERTS | NGRAMS),
    "qwen4_exp": after_qwen3(**INDEXED | FEW_EXPERTS),
}

# The preprocessor_config.json of the families that do not size images as Qwen's do.
TILES = dict(size=dict(longest_edge=16), max_image_size=dict(longest_edge=9))
PREPROCESSORS = {
    "idefics3": TILES | dict(image_processor_type="Idefics3ImageProcessor"),
    "smolvlm": TILES
    | dict(image_processor_type="SmolVLMImageProcessor", do_image_splitting=False)
    | dict(max_image_size=dict(longest_edge=12)),
    "gemma3": dict(image_processor_type="Gemma3ImageProcessor", size=dict(height=12, width=12))
    | dict(do_pan_and_scan=None),
    "mistral3": dict(image_processor_type="PixtralImageProcessor", patch_size=2)
    | dict(size=dict(longest_edge=21)),
    "gemma4": dict(image_processor_type="Gemma4ImageProcessor", patch_size=2)
    | dict(pooling_kernel_size=2, max_soft_tokens=70),
}

SIZES = {"wide.webp": (70, 44), "tall.jpg": (50, 15), "odd.png": (23, 19), "tiny.png": (5, 9)}
QUESTION, SHOWN, REPLY_LENGTH = "what is it?", ["wide.webp", "tall.jpg"], 12

STEPS = dict(per_device_train_batch_size=4, max_steps=2, random_shuffle=False, logging_steps=1)
STEPS |= dict(router_aux_loss_coef=0, warmup_steps=0, fine_tuning="full", stage="VL-SFT")
RUNS = {
    "full": SGD | STEPS,
    "lora": ADAMW | STEPS | dict(fine_tuning="lora"),
    "dpo": SGD | STEPS | dict(stage="VL-DPO", beta=0.5),
    "aligner": ADAMW | STEPS | dict(freeze_config="freeze_vision freeze_llm"),
}


def say(role, content):
    return dict(role=role, content=content)


def exchange(question, answer):
    return [say("user", question), say("assistant", answer)]


def data_url(path):
    return "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()


def recipe(case, run, output):
    rows = FIXTURES / ("pairs.jsonl" if run == "dpo" else "rows.jsonl")
    keys = dict(model_name_or_path=case, train_dataset_path=rows, output_dir=output)
    return RUNS[run] | keys | (dict(lora_path=case / "adapter") if run == "lora" else {})


def on_ranks(layout):
    """The keys of a layout, with the same global batch."""
    keys = LAYOUTS[layout]
    data_ranks = keys["nproc"] // keys.get(TENSOR, 1) // keys.get(PIPELINE, 1)
    rows = STEPS["per_device_train_batch_size"] // data_ranks
    return keys | dict(per_device_train_batch_size=rows, device="cpu", micro_batch_tokens=64)


def check_run(case, run, output, **changes):
    succeed("train", **recipe(case, run, output) | changes)
    check_result(case, run, output)


def check_losses(case):
    rows, wanted = FIXTURES / "rows.jsonl", expected(case)
    assert_close(eval_loss(case, rows), wanted["loss"])
    assert_close(eval_loss(case, rows, lora_path=case / "adapter"), wanted["adapted_loss"])


def ask(server, urls, **more):
    parts = [dict(type="image_url", image_url=dict(url=url)) for url in urls]
    messages = [say("user", [*parts, dict(type="text", text=QUESTION)])]
    return server.ask("/v1/chat/completions", dict(messages=messages, **more))


def likelihoods(server, urls, count):
    [choice] = ask(server, urls, max_tokens=count, logprobs=True)[1]["choices"]
    return [token["logprob"] for token in choice["logprobs"]["content"]]


def check_generation(case, *options, device="cpu"):
    """A random model's reply often repeats one token, so its likelihoods are compared too."""
    wanted = expected(case)
    count = len(wanted["reply"])
    words = [word for name in SHOWN for word in ("--image", FIXTURES / name)]
    words += ["--prompt", QUESTION, "--max-new-tokens", count, "--device", device, *options]
    assert printed("generate", case, *words)[0]["ids"] == wanted["reply"]
    with serving(case, *options) as server:
        found = likelihoods(server, [data_url(FIXTURES / name) for name in SHOWN], count)
    np.testing.assert_allclose(found, wanted["likelihoods"], atol=TOLERANCE)
