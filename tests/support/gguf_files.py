"""Reads GGUF files, from the format's description, and makes a tokenizer that they can hold."""

import shutil
import struct

import numpy as np
from commands import ROOT, edit_json, read_json

TINY = ROOT / "examples/demo/tiny"
NUMBERS = {4: "<I", 5: "<i", 6: "<f", 7: "<?"}
TYPES = {0: ("f32", 1, 4), 1: ("f16", 1, 2), 2: ("q4_0", 32, 18), 8: ("q8_0", 32, 34)}
TYPES[12] = ("q4_k", 256, 144)


def halves(blocks, at):
    return blocks[:, at : at + 2].copy().view("<f2").astype(np.float32)


def decode(kind, blocks):
    if kind in ("f32", "f16"):
        return blocks.view("<f4" if kind == "f32" else "<f2").astype(np.float32)
    if kind == "q8_0":
        return halves(blocks, 0) * blocks[:, 2:].view(np.int8)
    if kind == "q4_0":
        return halves(blocks, 0) * (np.hstack([blocks[:, 2:] & 15, blocks[:, 2:] >> 4]) - 8.0)
    first, second, rest = np.split(blocks[:, 4:16], 3, axis=1)
    steps = halves(blocks, 0) * np.hstack([first & 63, rest & 15 | first >> 6 << 4])
    drops = halves(blocks, 2) * np.hstack([second & 63, rest >> 4 | second >> 6 << 4])
    pairs = blocks[:, 16:].reshape(-1, 4, 1, 32)
    codes = np.concatenate([pairs & 15, pairs >> 4], axis=2).reshape(-1, 8, 32)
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
