"""Has PaddleFormers save tiny models in its own layout, and stores their losses.

Run it with the Python that `scripts/install-peers.sh FOLDER paddle` puts in FOLDER-paddleformers.
"""

import importlib
import json
import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from model_file_cases import FOLDER
from reference_paddle import SIZES, mean_loss, randomized

HEADS = dict(num_key_value_heads=2, head_dim=4, _attn_implementation="eager")
HEADS |= dict(fuse_rms_norm=False, fuse_swiglu=False)  # Those kernels need a GPU.

# Qwen's classes need PaddleFleet, and ERNIE's experts a GPU.
CASES = {"llama": ("Llama", dict(tie_word_embeddings=False)), "ernie4_5": ("Ernie4_5", {})}


def main():
    root = FOLDER / "paddleformers"
    shutil.rmtree(root, ignore_errors=True)
    expected = {}
    for name, (family, settings) in CASES.items():
        module = importlib.import_module(f"paddleformers.transformers.{name}.modeling")
        config = getattr(module, family + "Config")(**SIZES | HEADS | settings)
        model = randomized(getattr(module, family + "ForCausalLM")(config))
        expected[name] = mean_loss(model)
        own_layout = dict(save_to_hf=False, save_checkpoint_format="unified_checkpoint")
        model.save_pretrained(str(root / name), safe_serialization=name == "llama", **own_layout)
        (root / name / "generation_config.json").unlink(missing_ok=True)
    (root / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
