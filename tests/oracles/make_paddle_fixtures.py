"""Has PaddleNLP save tiny models, and stores what it computes with them.

Run it with the Python that `scripts/install-peers.sh FOLDER paddle` puts in FOLDER-paddle.
"""

import json
import shutil
import sys
from pathlib import Path

import paddle
from paddlenlp import transformers as nlp
from safetensors.numpy import save_file

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from model_file_cases import FOLDER, SENTENCE, WORDS
from reference_paddle import SIZES, mean_loss, randomized

GROUPS = dict(num_key_value_heads=2)
FUSED = dict(fuse_attention_qkv=True, fuse_attention_ffn=True)
EXPERTS = dict(num_experts=3, num_experts_per_tok=2, moe_intermediate_size=4)
EXPERTS |= dict(shared_expert_intermediate_size=6)

# Each case's family, its config, and the arguments of save_pretrained.
DECODERS = {
    "llama": ("Llama", GROUPS | FUSED, dict(max_shard_size="4KB")),
    "llama_square": (
        "Llama",
        dict(intermediate_size=16, rope_scaling_type="linear", rope_scaling_factor=2.0),
        dict(safe_serialization=True),
    ),
    "mistral": ("Mistral", GROUPS, {}),
    "qwen2": (
        "Qwen2",
        GROUPS | FUSED | dict(tie_word_embeddings=True),
        dict(safe_serialization=True),
    ),
    "qwen2_moe": ("Qwen2Moe", GROUPS | EXPERTS, {}),
}
ENCODERS = {"bert": ("Bert", {}), "ernie": ("Ernie", dict(use_task_id=True))}
IN_BFLOAT16 = ["mistral", "qwen2"]


def random_model(family, task, settings):
    config = getattr(nlp, family + "Config")(**SIZES | settings, architectures=[family + task])
    return randomized(getattr(nlp, family + task)(config))


def by_its_own_table(model):
    """The weights in transformers' layout, by the table with which PaddleNLP reads that."""
    state, tensors = model.state_dict(), {}
    for mapping in model._get_name_mappings(model.config):
        if mapping.target_name in state:
            array = state[mapping.target_name].numpy()
            tensors[mapping.source_name] = (array.T if mapping.action else array).copy()
    return tensors


def main():
    root = FOLDER / "paddle"
    shutil.rmtree(root, ignore_errors=True)
    expected = {}
    for name, (family, settings, saving) in DECODERS.items():
        model = random_model(family, "ForCausalLM", settings)
        if name != "qwen2_moe":  # PaddleNLP's router does not run on PaddlePaddle 3.3.
            expected[name] = mean_loss(model)
        if name in IN_BFLOAT16:
            model.to(dtype="bfloat16")
        model.save_pretrained(str(root / name), **saving)
        (root / name / "generation_config.json").unlink(missing_ok=True)
        if name == "qwen2_moe":
            save_file(by_its_own_table(model), root / name / "as_transformers.safetensors")
    for name, (family, settings) in ENCODERS.items():
        model = random_model(family, "ForSequenceClassification", settings | dict(num_labels=3))
        model.save_pretrained(str(root / name))
        (root / name / "vocab.txt").write_text("\n".join(WORDS) + "\n")
        tokenizer = getattr(nlp, family + "Tokenizer")(str(root / name / "vocab.txt"))
        tokenizer.save_pretrained(str(root / name))
        logits = model(paddle.to_tensor([tokenizer(SENTENCE)["input_ids"]]))
        expected[name] = paddle.nn.functional.softmax(logits)[0].tolist()
    (root / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")

    arrays = {"matrix": paddle.arange(6, dtype="float32").reshape([2, 3]) - 2}
    arrays["narrow"] = arrays["matrix"].astype("bfloat16")
    for protocol in (2, 4):
        paddle.save(arrays, str(FOLDER / f"protocol{protocol}.pdparams"), protocol=protocol)


if __name__ == "__main__":
    main()
