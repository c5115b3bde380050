"""Writes tests/fixtures/vision, or only the named families and "video".

Run it with the peers' Python, which `make peers` sets up.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tokenizers import Tokenizer, decoders, models
from transformers.models.paddleocr_vl import image_processing_pil_paddleocr_vl as paddle
from transformers.models.qwen2_vl import image_processing_pil_qwen2_vl as qwen

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

import video_cases  # noqa: E402
from commands import write_rows  # noqa: E402
from reference_video import figures_of  # noqa: E402
from reference_vision import write_case  # noqa: E402
from vision_cases import CONFIGS, FIXTURES, LETTERS, SIZES, SPECIAL, exchange, say  # noqa: E402

# It reads content only as a list of parts, as some models' templates do.
TEMPLATE = """{%- for message in messages -%}
  {{- '<|im_start|>' + message.role[0] + '\\n' -}}
  {%- for part in message.content -%}
    {{- '<|vision_start|><|image_pad|><|vision_end|>' if part.type == 'image' else part.text -}}
  {%- endfor -%}
  {{- '<|im_end|>\\n' -}}
{%- endfor -%}
{{- '<|im_start|>a\\n' if add_generation_prompt -}}
"""

ROWS = [
    (exchange("<image>what is it?", "a wide one."), ["wide.webp"]),
    (exchange("no image, 2 and 2?", "4"), []),
    (exchange("this <image> or <image>?", "the first"), ["tall.jpg", "tiny.png"]),
    (exchange("<image>", "odd") + exchange("and <image>", "it is tall"), ["odd.png", "tall.jpg"]),
    ([say("system", "be brief"), *exchange("read:<image>", "7")], ["tiny.png"]),
    (exchange("<image><image>both?", "yes, 2"), ["odd.png", "odd.png"]),
]
PAIRS = [
    ([say("user", "<image>what is it?")], ["wide.webp"], "a wide one", "no idea"),
    ([say("user", "hello")], [], "hi", "go away"),
    ([*exchange("<image>", "odd"), say("user", "<image>?")], ["odd.png", "tall.jpg"], "tall", "7"),
    ([say("user", "read <image>")], ["tiny.png"], "12", "13, maybe"),
]


def write_inputs(random):
    tokenizer = Tokenizer(models.BPE({letter: id for id, letter in enumerate(LETTERS)}, []))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(FIXTURES / "tokenizer.json"), pretty=False)
    (FIXTURES / "tokenizer_config.json").write_text(json.dumps(dict(eos_token=SPECIAL[1])) + "\n")
    (FIXTURES / "chat_template.jinja").write_text(TEMPLATE)
    for name, (width, height) in SIZES.items():
        exif = Image.Exif()
        exif[0x0112] = 6 if name == "tall.jpg" else 1
        coarse = random.integers(0, 256, (height // 3, width // 3, 3 + (name == "odd.png")), "u1")
        Image.fromarray(coarse).resize((width, height)).save(FIXTURES / name, exif=exif)
    write_rows(FIXTURES / "rows.jsonl", [dict(messages=m, images=images) for m, images in ROWS])
    pairs = [
        dict(messages=messages, images=images, chosen_response=[say("assistant", chosen)])
        | dict(rejected_response=[say("assistant", rejected)])
        for messages, images, chosen, rejected in PAIRS
    ]
    write_rows(FIXTURES / "pairs.jsonl", pairs)


def write_grids(random):
    """A line has whether it is PaddleOCR-VL's, the limits, an image's size, and its grid."""
    sizes = [(42, 42), (70, 98), (14, 300), (1, 1), (5600, 28), (4032, 3024), (1920, 1080)]
    sizes += np.exp(random.uniform(2.5, 7.5, (25, 2))).astype(int).tolist()
    lines = []
    for module in (qwen, paddle):
        for least, most in [(3136, 1003520), (784, 12544)]:
            for width, height in sizes:
                down, across = module.smart_resize(height, width, 28, least, most)
                numbers = [int(module is paddle), least, most, width, height]
                lines.append(" ".join(map(str, [*numbers, across // 28, down // 28])) + "\n")
    (FIXTURES / "grids.txt").write_text("".join(lines))


def write_video(random):
    """The tokenizer has no room for more tokens, so timestamps take some letters' places."""
    folder = video_cases.FOLDER
    folder.mkdir()
    tokens = [{"x": "<", "z": ">", "q": " <"}.get(letter, letter) for letter in LETTERS]
    tokenizer = Tokenizer(models.BPE({token: id for id, token in enumerate(tokens)}, [(" ", "<")]))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens([*SPECIAL, "<|video_pad|>"])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    any_part = "'<|vision_start|><|' + part.type + '_pad|><|vision_end|>' if part.type != 'text'"
    start, end = TEMPLATE.index("'<|vision_start|>"), TEMPLATE.index(" else part.text")
    (folder / "chat_template.jinja").write_text(TEMPLATE[:start] + any_part + TEMPLATE[end:])
    for name in video_cases.FRAMES:
        Image.fromarray(random.integers(0, 256, (3, 4, 3), "u1")).resize((23, 14)).save(
            folder / name
        )
    for name in video_cases.NAMES:
        with tempfile.TemporaryDirectory() as parent:
            figures = figures_of(video_cases.video_model(name, Path(parent)))
        (folder / f"{name}.json").write_text(json.dumps(figures) + "\n")


def main(names):
    torch.set_num_threads(1)
    if not names:
        shutil.rmtree(FIXTURES, ignore_errors=True)
        FIXTURES.mkdir()
        random = np.random.default_rng(0)
        write_inputs(random)
        write_grids(random)
    for name in names or [*CONFIGS, "video"]:
        shutil.rmtree(FIXTURES / name, ignore_errors=True)
        if name == "video":
            write_video(np.random.default_rng(0))
        else:
            write_case(FIXTURES / name, name, list(CONFIGS).index(name))


if __name__ == "__main__":
    main(sys.argv[1:])
