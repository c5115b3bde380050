"""Reads GGUF files, from the format's description, and makes models that they can hold."""

import shutil
import struct

import numpy as np
from commands import ROOT, edit_json, edit_tensors, read_json, weights, weights_file
from family_configs import CONFIGS
from layouts import make_model

TINY = ROOT / "examples/demo/tiny"
NUMBERS = {4: "<I", 5: "<i", 6: "<f", 7: "<?"}
TYPES = {0: ("f32", 1, 4), 1: ("f16", 1, 2), 2: ("q4_0", 32, 18), 8: ("q8_0", 32, 34)}
TYPES |= {6: ("q5_0", 32, 22), 7: ("q5_1", 32, 24), 39: ("mxfp4", 32, 17)}
TYPES |= {12: ("q4_k", 256, 144), 13: ("q5_k", 256, 176), 14: ("q6_k", 256, 210)}


def widened(x):
    """tensor_files gives bfloat16 as its bits."""
    return (x.astype("u4") << 16).view("f4") if x.dtype == "u2" else x.astype("f4")


def halves(blocks, at):
    return blocks[:, at : at + 2].copy().view("<f2").astype(np.float32)


def fields(data, bits, width):
    """Numbers that fill the low bits of `width` bytes, and then the next bits of the same."""
    shifted = data.reshape(len(data), -1, 1, width) >> np.arange(0, 8, bits, np.uint8)[:, None]
    return shifted.reshape(len(data), -1) & 2**bits - 1


def decode(kind, blocks):
    if kind in ("f32", "f16"):
        return blocks.view("<f4" if kind == "f32" else "<f2").astype(np.float32)
    if kind == "q8_0":
        return halves(blocks, 0) * blocks[:, 2:].view(np.int8)
    if kind == "q4_0":
        return halves(blocks, 0) * (np.hstack([blocks[:, 2:] & 15, blocks[:, 2:] >> 4]) - 8.0)
    if kind in ("q5_0", "q5_1"):
        high = np.unpackbits(blocks[:, -20:-16], axis=1, bitorder="little")
        codes = fields(blocks[:, -16:], 4, 16) + 16.0 * high
        step = halves(blocks, 0)
        return step * (codes - 16) if kind == "q5_0" else step * codes + halves(blocks, 2)
    if kind == "mxfp4":
        sizes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
        return np.hstack([sizes, -sizes])[fields(blocks[:, 1:], 4, 16)] * 2 ** (
            blocks[:, :1] - 127.0
        )
    if kind == "q6_k":
        codes = fields(blocks[:, :128], 4, 64) + 16.0 * fields(blocks[:, 128:192], 2, 32) - 32
        return (halves(blocks, 208) * blocks[:, 192:208].view(np.int8)).repeat(16, axis=1) * codes
    first, second, rest = np.split(blocks[:, 4:16], 3, axis=1)
    steps = halves(blocks, 0) * np.hstack([first & 63, rest & 15 | first >> 6 << 4])
    drops = halves(blocks, 2) * np.hstack([second & 63, rest >> 4 | second >> 6 << 4])
    high = fields(blocks[:, 16:48], 1, 32) if kind == "q5_k" else 0
    codes = (fields(blocks[:, -128:], 4, 32) + 16 * high).reshape(-1, 8, 32)
    return steps[..., None] * codes - drops[..., None]


def load(path):
    """The settings, and each tensor's type and values."""
    with open(path, "rb") as file:

        def number(form):
            return struct.unpack(form, file.read(struct.calcsize(form)))[0]

        def value(kind):
            if kind == 9:
                kind = number("<I")
                return [value(kind) for _ in range(number("<Q"))]
            return file.read(number("<Q")).decode() if kind == 8 else number(NUMBERS[kind])

        assert (file.read(4), number("<I")) == (b"GGUF", 3)
        count, settings = number("<Q"), number("<Q")
        settings = {value(8): value(number("<I")) for _ in range(settings)}
        places = [
            (
                value(8),
                [number("<Q") for _ in range(number("<I"))][::-1],
                number("<I"),
                number("<Q"),
            )
            for _ in range(count)
        ]
        file.read(-file.tell() % 32)
        data = np.frombuffer(file.read(), np.uint8)
    tensors = {}
    for name, shape, kind, offset in places:
        kind, elements, size = TYPES[kind]
        assert offset % 32 == 0 and shape[-1] % elements == 0
        blocks = data[offset : offset + np.prod(shape) // elements * size].reshape(-1, size)
        tensors[name] = kind, decode(kind, blocks).reshape(shape)
    return settings, tensors


def add_tokenizer(model):
    """The demo's, but splitting words as GPT-2's does, and with a merge."""
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(TINY / name, model)
    declared = read_json(model / "tokenizer.json")
    declared["pre_tokenizer"]["use_regex"] = True
    vocabulary = declared["model"]["vocab"]
    vocabulary |= {token["content"]: token["id"] for token in declared["added_tokens"]}
    vocabulary["th"] = len(vocabulary)
    declared["model"]["merges"] = [["t", "h"]]
    edit_json(model / "tokenizer.json", **declared)


def add_pieces(model, pieces, has_prefix):
    """SentencePiece's pieces, best first and after three special ones, as Llama 2 has them."""
    ids = {piece: number for number, piece in enumerate(pieces)}
    cuts = [[piece[:at], piece[at:]] for piece in pieces[3:] for at in range(1, len(piece))]
    merges = [cut for cut in cuts if cut[0] in ids and cut[1] in ids]
    stages = [dict(type="Prepend", prepend="▁")] * has_prefix
    stages += [dict(type="Replace", pattern=dict(String=" "), content="▁")]
    shutil.copy(ROOT / "tests/fixtures/text/byte_fallback.json", model / "tokenizer.json")
    edit_json(
        model / "tokenizer.json",
        normalizer=dict(type="Sequence", normalizers=stages),
        pre_tokenizer=None,
        model=dict(type="BPE", vocab=ids, merges=merges, byte_fallback=True, unk_token="<unk>"),
    )


# The changes that make each tiny config one that llama.cpp can run.
SIZES = dict(hidden_size=64, intermediate_size=64, moe_intermediate_size=32, head_dim=16)
SIZES |= dict(vocab_size=320, hidden_act="silu")
DELTA_NET = dict(linear_key_head_dim=16, linear_value_head_dim=16)
LATENT = dict(q_lora_rank=32, kv_lora_rank=32, qk_nope_head_dim=16, qk_rope_head_dim=16)
LATENT |= dict(v_head_dim=24, attention_bias=False, rms_norm_eps=1e-6, num_nextn_predict_layers=0)
YARN = dict(factor=4.0, rope_type="yarn", original_max_position_embeddings=256)
LONGROPE = dict(type="longrope", short_factor=[1, 1, 1.5, 2, 2.5, 3], long_factor=[9.0] * 6)
GEMMA = dict(query_pre_attn_scalar=16, rms_norm_eps=1e-3)
TEXT = SIZES | dict(num_hidden_layers=3, num_attention_heads=4, num_key_value_heads=2)
TEXT |= dict(max_position_embeddings=512, initializer_range=0.2, rope_theta=500.0)
TOWER = dict(hidden_size=16, intermediate_size=12, depth=2, num_heads=2, patch_size=2)
TOWER |= dict(out_hidden_size=64, num_position_embeddings=25, deepstack_visual_indexes=[0])
SEEING = dict(vision_config=TOWER, image_token_id=319)
SECTIONS = dict(rope_scaling=dict(rope_type="default", mrope_section=[3, 3, 2]))
EXPERTS = dict(num_experts=4, num_experts_per_tok=2)
GEMMA4 = dict(global_head_dim=32, final_logit_softcapping=5.0, rms_norm_eps=1e-3)
TEMPERATURE = dict(original_max_position_embeddings=32, llama_4_scaling_beta=0.3)
HYBRID = DELTA_NET | dict(linear_num_key_heads=2, linear_num_value_heads=6, partial_rotary_factor=1)
HYBRID |= SECTIONS | dict(full_attention_interval=3)
CASES = {
    "llama": {},
    "llama_tied": {},
    "llama3": {},
    "linear": {},
    "yarn": {},
    "gpt2": dict(n_embd=64, n_inner=96, n_positions=256),
    "mistral": dict(sliding_window=200),
    "qwen2": dict(use_sliding_window=False),
    "qwen2_moe": dict(use_sliding_window=False, mlp_only_layers=[], tie_word_embeddings=True),
    "qwen3": {},
    "qwen3_moe": {},
    "qwen3_next": DELTA_NET | dict(decoder_sparse_step=1),
    "granite": {},
    "olmo2": dict(attention_bias=False),
    "phi3": dict(sliding_window=None, rope_scaling=LONGROPE),
    "gemma3_text": GEMMA,
    "gemma3": dict(text_config=TEXT | GEMMA | dict(sliding_window=7, sliding_window_pattern=3)),
    "ernie4_5": dict(use_bias=False),
    "ernie4_5_moe": {},
    "glm4_moe": dict(num_nextn_predict_layers=0),
    "gpt_oss": dict(swiglu_limit=7.0, rope_scaling=YARN),
    "deepseek_v3": LATENT | dict(rope_scaling=YARN | dict(mscale=0.7, mscale_all_dim=0.7)),
    "glm4_moe_lite": LATENT | dict(num_key_value_heads=4, rope_scaling=None),
    "qwen3_5_text": DELTA_NET | dict(partial_rotary_factor=0.75),
    "qwen3_5_moe_text": DELTA_NET | dict(partial_rotary_factor=0.75),
    "gemma2": GEMMA | dict(attn_logit_softcapping=2.0, final_logit_softcapping=5.0),
    "gemma4_text": GEMMA4 | dict(hidden_size_per_layer_input=8, vocab_size_per_layer_input=320),
    "gemma4_experts": GEMMA4 | dict(num_global_key_value_heads=1),
    "smollm3": dict(no_rope_layer_interval=4, use_sliding_window=False),
    "mixtral": dict(sliding_window=None, moe_intermediate_size=64, num_experts_per_tok=2),
    "ministral": dict(sliding_window=200),
    "ministral3": dict(rope_parameters=YARN | TEMPERATURE | dict(mscale=1.0, mscale_all_dim=1.0)),
    "olmo3": {},
    "lfm2": dict(conv_bias=False, block_ff_dim=96),
    "phi3_long": dict(partial_rotary_factor=0.75, rope_scaling=LONGROPE),
    "qwen3_5": SEEING | dict(text_config=TEXT | HYBRID),
    "qwen2_5_vl": SEEING | SECTIONS | dict(rms_norm_eps=1e-6),  # llama.cpp does not read it.
    "qwen3_vl": SEEING | dict(text_config=TEXT | SECTIONS),
    "qwen3_vl_moe": SEEING | dict(text_config=TEXT | SECTIONS | EXPERTS),
    "paddleocr_vl": SEEING | SECTIONS,
}


def make_case(folder, case, **changes):
    """A model in float16 values, with a tokenizer. Its norms and biases are random too."""
    family, base = (case, {}) if case in CONFIGS else ("llama3", dict(model_type=case))
    keys = make_model(folder, family, **SIZES | base | CASES[case] | changes)
    model, random = keys["model_name_or_path"], np.random.default_rng(0)
    constant = {name: x for name, x in weights(model).items() if x.size and x.min() == x.max()}
    noise = {name: x + random.normal(0, 0.2, x.shape).astype("f4") for name, x in constant.items()}
    rounded = {name: x.astype("f2").astype("f4") for name, x in (weights(model) | noise).items()}
    edit_tensors(weights_file(model), rounded)
    add_tokenizer(model)
    return keys
