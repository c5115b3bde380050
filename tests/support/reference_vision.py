"""What transformers and PEFT compute for the cases of vision_cases."""

import ast
import json
import math
import re
import shutil
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import tensor_files
import torch
import transformers
from commands import edit_json, parse_lines, read_json, weights
from model_cases import sketches_of
from peft import LoraConfig, PeftModel, get_peft_model
from PIL import Image, ImageOps
from reference_models import PLAIN, randomize, randomize_routing, train
from tokenizers import Tokenizer, decoders, models
from transformers import AutoConfig, AutoModelForImageTextToText
from transformers.utils.chat_template_utils import render_jinja_template
from vision_cases import (
    CLOSING,
    CONFIGS,
    FIXTURES,
    IMAGE,
    LETTERS,
    MARKS,
    OPENING,
    PREPROCESSORS,
    QUESTION,
    REPLY_LENGTH,
    RUNS,
    SHOWN,
    SPECIAL,
    STOP,
    TEXT,
    say,
)

TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
PROCESSORS = dict(paddleocr_vl="PaddleOCRVL", ernie4_5_vl_moe="Ernie4_5_VLMoe")
ALIGNERS = ("merger", "projector", "resampler_model", "connector", "embed_vision")

# It reads content as a string too, as the templates of models that are also for text do.
MARKED_TEMPLATE = """{%- for message in messages -%}
  {{- '<|im_start|>' + message.role[0] + '\\n' -}}
  {%- if message.content is string -%}{{- message.content -}}{%- else -%}
    {%- for part in message.content -%}
      {{- 'PLACEHOLDER' if part.type == 'image' else part.text -}}
    {%- endfor -%}
  {%- endif -%}
  {{- '<|im_end|>\\n' -}}
{%- endfor -%}
{{- '<|im_start|>a\\n' if add_generation_prompt -}}
"""


def load(folder, adapter=None):
    model, report = AutoModelForImageTextToText.from_pretrained(
        folder, output_loading_info=True, **PLAIN
    )
    assert not any(report.values()), report
    return PeftModel.from_pretrained(model, adapter, is_trainable=True).eval() if adapter else model


def image_processor(folder):
    kind = read_json(folder / "preprocessor_config.json")["image_processor_type"]
    return getattr(transformers, kind + "Pil").from_pretrained(folder)


def in_parts(message):
    pieces = enumerate(re.split("<(image|video)>", message["content"]))
    parts = [dict(type=each) if i % 2 else dict(type="text", text=each) for i, each in pieces]
    return say(message["role"], parts)


def rendered(folder, messages):
    [text], _ = render_jinja_template(
        [[*map(in_parts, messages)]],
        chat_template=(folder / "chat_template.jinja").read_text(),
        add_generation_prompt=messages[-1]["role"] == "user",
    )
    return text


def function_in(module, name):
    """From a model's module that cannot be imported without torchvision."""
    tree = ast.parse((Path(transformers.__file__).parent / f"models/{module}.py").read_text())
    [node] = [node for node in ast.walk(tree) if getattr(node, "name", "") == name]
    names = dict(torch=torch, math=math)
    exec("from __future__ import annotations\n" + ast.unparse(node), names)
    return names[name]


def assembled(module, settings, tokenizer, process):
    """A processor, from its parts that need no torchvision."""
    replace = function_in(module, "replace_image_token")

    def call(images, text, return_tensors):
        inputs = dict(process(images[0], return_tensors=return_tensors)) if images else {}
        marks = (
            (replace(SimpleNamespace(**settings), inputs, i) for i in range(len(images[0])))
            if images
            else iter([])
        )
        ids = tokenizer(re.sub(MARKS[0], lambda _: next(marks), text[0]))["input_ids"]
        inputs.pop("num_soft_tokens_per_image", None)
        return inputs | dict(input_ids=torch.tensor([ids]))

    return call


def config_of(folder):
    if (folder / "config.json").exists():
        return AutoConfig.from_pretrained(folder)
    return config_of(Path(read_json(folder / "adapter_config.json")["base_model_name_or_path"]))


def processor_of(folder):
    """The family's own, which writes an image's marks."""
    config, images = config_of(folder), image_processor(folder)
    marks = dict(boi_token=SPECIAL[2], eoi_token=SPECIAL[3], image_token=MARKS[0])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"), extra_special_tokens=marks
    )
    tower = config.vision_config
    if config.model_type == "gemma3":
        return transformers.Gemma3Processor(images, tokenizer, None, config.mm_tokens_per_image)
    if config.model_type == "mistral3":
        marks |= dict(image_break_token=MARKS[3], image_end_token=MARKS[4])
        marks |= dict(patch_size=tower.patch_size, spatial_merge_size=config.spatial_merge_size)
        process = partial(images, patch_size=tower.patch_size * config.spatial_merge_size)
        return assembled("pixtral/processing_pixtral", marks, tokenizer, process)
    if config.model_type == "gemma4":
        return assembled("gemma4/processing_gemma4", marks, tokenizer, images)
    # SmolVLM's own needs torchvision, for video, and writes the same for images.
    cells = (tower.image_size // tower.patch_size // config.scale_factor) ** 2
    return transformers.Idefics3Processor(images, tokenizer, cells)


def on_white(image):
    shown = ImageOps.exif_transpose(image).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", shown.size, "white"), shown).convert("RGB")


def encode(folder, messages, images, replies_from=0):
    """A model's inputs, and the labels of the replies from that message on."""
    pixels = [on_white(Image.open(FIXTURES / name)) for name in images]
    is_marked = config_of(folder).model_type in PREPROCESSORS
    processor = processor_of(folder) if is_marked else None

    def inputs_of(count):
        text = rendered(folder, messages[:count])
        shown = pixels[: sum(message["content"].count("<image>") for message in messages[:count])]
        if is_marked:
            found = processor(images=[shown] if shown else None, text=[text], return_tensors="pt")
            return {k: v for k, v in found.items() if "mask" not in k and "type_ids" not in k}
        inputs = dict(image_processor(folder)(shown, return_tensors="pt")) if shown else {}
        cells = iter(inputs["image_grid_thw"].prod(1) // 4 if shown else [])
        ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
        ids = [each for each in ids for _ in range(next(cells) if each == IMAGE else 1)]
        return inputs | dict(input_ids=torch.tensor([ids]))

    def ids_of(count):
        return inputs_of(count)["input_ids"][0]

    inputs = inputs_of(len(messages))
    [ids] = inputs["input_ids"]
    labels = torch.full_like(ids, -100)
    for turn in range(replies_from, len(messages)):
        if messages[turn]["role"] == "assistant":
            reply = slice(len(ids_of(turn)), len(ids_of(turn + 1)) - 1)  # Less the final newline.
            labels[reply] = ids[reply]
    return inputs, labels


def logits_of(model, inputs):
    ids = inputs["input_ids"]
    kinds = dict(mm_token_type_ids=(ids == IMAGE).int())
    if model.config.model_type == "gemma3":
        kinds = dict(token_type_ids=kinds["mm_token_type_ids"])
    if model.config.model_type in ("idefics3", "smolvlm", "mistral3"):
        kinds = {}
    if model.config.model_type == "ernie4_5_vl_moe":
        kinds["moe_mm_token_type_ids"] = torch.isin(ids, torch.tensor([OPENING, IMAGE, CLOSING]))
    return model(**kinds | inputs, use_cache=False).logits[0]


def log_probs(model, row):
    inputs, labels = row
    logits = logits_of(model, inputs)[:-1]
    losses = torch.nn.functional.cross_entropy(logits, labels[1:], reduction="none")
    return -losses[labels[1:] != -100]


def mean_loss(model, rows):
    return -torch.cat([log_probs(model, row) for row in rows]).mean()


def rows_for(folder):
    rows = parse_lines((FIXTURES / "rows.jsonl").read_text())
    return [encode(folder, row["messages"], row.get("images", [])) for row in rows]


def pairs_for(folder):
    return [
        [
            encode(folder, pair["messages"] + pair[side], pair["images"], len(pair["messages"]))
            for side in ("chosen_response", "rejected_response")
        ]
        for pair in parse_lines((FIXTURES / "pairs.jsonl").read_text())
    ]


class Objective:
    def __init__(self, model, reference, beta):
        self.modules, self.reference, self.beta = [model], reference, beta

    def __call__(self, batch):
        [model] = self.modules
        if self.reference is None:
            return mean_loss(model, batch), {}

        def margins(scorer):
            sums = [[log_probs(scorer, row).sum() for row in pair] for pair in batch]
            return torch.stack([chosen - rejected for chosen, rejected in sums])

        gains = margins(model) - margins(self.reference).detach()
        return -torch.nn.functional.logsigmoid(self.beta * gains).mean(), {}

    def after_step(self):
        pass


def stored_tensors(model):
    """In the layout of the makers' checkpoints."""
    with tempfile.TemporaryDirectory() as folder:
        # PEFT would otherwise look for the base on the Hub.
        options = dict(save_embedding_layers=False) if isinstance(model, PeftModel) else {}
        model.save_pretrained(folder, **options)
        tensors = weights(Path(folder))
    for name, value in model.state_dict().items():
        if model.config.model_type == "qwen3_vl_moe" and name in tensors and ".experts." in name:
            tensors[name] = value.transpose(1, 2).contiguous().numpy()
    if model.config.model_type == "gemma3" and not isinstance(model, PeftModel):
        inner = re.compile(r"^vision_tower\.(?!vision_model)")
        return {inner.sub("vision_tower.vision_model.", k): v for k, v in tensors.items()}
    return tensors


def run_reference(case, run):
    """The figures of each step, the weights before, and the model after."""
    model = load(case, case / "adapter" if run == "lora" else None)
    if run == "aligner":
        for name, tensor in model.named_parameters():
            tensor.requires_grad = any(part in name for part in ALIGNERS)
    for name, tensor in model.named_parameters():
        tensor.requires_grad &= not name.endswith("e_score_correction_bias")
    start = stored_tensors(model)
    objective = Objective(model, load(case) if run == "dpo" else None, RUNS[run].get("beta"))
    rows = pairs_for(case) if run == "dpo" else rows_for(case)
    return train(model, rows, RUNS[run], objective), start, model


def write_model(case, name, random):
    key = "image_token_index" if name in ("gemma3", "mistral3") else "image_token_id"
    config = CONFIGS[name] | {"model_type": name, key: IMAGE}
    (case / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    model = AutoModelForImageTextToText.from_config(AutoConfig.from_pretrained(case), **PLAIN)
    if config.get("tie_word_embeddings") is False:
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    randomize(model, random)
    randomize_routing(model, random)
    for key, buffer in model.named_buffers():
        center = dict(min=-1, max=1, bias=0, scale=1).get(key.split("_")[-1])
        if "vision_tower" in key and center is not None:  # Gemma 4's.
            buffer.copy_(torch.tensor(random.normal(center, 0.2, buffer.shape)))
    tensor_files.save(case / "model.safetensors", stored_tensors(model))
    settings = PREPROCESSORS.get(name) or sized_by_area(name)
    (case / "preprocessor_config.json").write_text(json.dumps(settings, indent=2) + "\n")


def sized_by_area(name):
    cell = 2 * CONFIGS[name]["vision_config"]["patch_size"]
    limits = dict(min_pixels=6 * cell**2, max_pixels=26 * cell**2)
    if name not in ("qwen2_5_vl", "paddleocr_vl"):
        limits = dict(
            size=dict(zip(("shortest_edge", "longest_edge"), limits.values(), strict=True))
        )
    if name.startswith(("qwen3", "qwen4", "paddle")):
        limits |= dict(image_mean=[0.5] * 3, image_std=[0.5] * 3)
    kind = PROCESSORS.get(name, "Qwen2VL") + "ImageProcessor"
    return dict(image_processor_type=kind, patch_size=cell // 2, merge_size=2) | limits


def write_marked_tokenizer(case, name):
    special = [*SPECIAL[:-1], *MARKS]
    tokens = [*LETTERS, *special, *"<_>", "\n\n", "\n\n\n"]
    merges = [("\n", "\n"), ("\n\n", "\n")]
    tokenizer = Tokenizer(models.BPE({token: id for id, token in enumerate(tokens)}, merges))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens(special)
    tokenizer.save(str(case / "tokenizer.json"), pretty=False)
    placeholder = SPECIAL[2] if name == "gemma3" else MARKS[0]
    if name.startswith("qwen"):
        placeholder = SPECIAL[2] + MARKS[0] + SPECIAL[3]
    (case / "chat_template.jinja").write_text(MARKED_TEMPLATE.replace("PLACEHOLDER", placeholder))


def write_adapter(case, name, random):
    model = load(case)
    linears = [key for key, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
    stacks = [key for key, tensor in model.named_parameters() if ".experts." in key]
    linears.remove("lm_head")
    settings = LoraConfig(r=2, lora_alpha=3, target_modules=linears, target_parameters=stacks)
    model = get_peft_model(model, settings)
    randomize(model, random)
    model.save_pretrained(case / "adapter")
    (case / "adapter/README.md").unlink()
    edit_json(case / "adapter/adapter_config.json", base_model_name_or_path=name)


@torch.no_grad()
def write_logits(case):
    """Those of a prompt with two images. Gives the greedy reply, made without a cache."""
    model = load(case)
    inputs, _ = encode(case, [say("user", "<image>" * len(SHOWN) + QUESTION)], SHOWN)
    ids = inputs["input_ids"][0].int().numpy()
    tensors = dict(ids=ids, logits=logits_of(model, inputs).numpy())
    tensor_files.save(case / "expected/logits.safetensors", tensors)
    reply, likelihoods = [], []
    # After an image's token, transformers would look for another image.
    while len(reply) < REPLY_LENGTH and IMAGE not in reply:
        likelihood, token = logits_of(model, inputs)[-1].log_softmax(0).max(0)
        if token == STOP:
            break
        reply.append(token.item())
        likelihoods.append(likelihood.item())
        inputs["input_ids"] = torch.cat([inputs["input_ids"], token.view(1, 1)], 1)
    return dict(reply=reply, likelihoods=likelihoods)


def write_case(case, name, seed):
    random = np.random.default_rng(seed)
    (case / "expected").mkdir(parents=True)
    if CONFIGS[name].get("text_config", TEXT)["vocab_size"] > TEXT["vocab_size"]:
        write_marked_tokenizer(case, name)
    for file in TOKENIZER_FILES:
        if (case / file).exists():
            continue
        if case.parent == FIXTURES:
            (case / file).symlink_to(f"../{file}")
        else:
            shutil.copy(FIXTURES / file, case)
    write_model(case, name, random)
    write_adapter(case, name, random)
    with torch.no_grad():
        losses = [mean_loss(load(case, each), rows_for(case)) for each in (None, case / "adapter")]
    figures = dict(loss=losses[0].item(), adapted_loss=losses[1].item()) | write_logits(case)
    sketches = {}
    for run in RUNS:
        figures[run], start, model = run_reference(case, run)
        sketches |= sketches_of(run, start, stored_tensors(model))
    tensor_files.save(case / "expected/weights.safetensors", sketches)
    (case / "expected/figures.json").write_text(json.dumps(figures) + "\n")
    return case
