"""Trains small SentencePiece models, writes a tekken.json, and stores transformers' ids."""

import base64
import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

import sentencepiece
from transformers import AutoTokenizer
from transformers.integrations.mistral.tokenizer import MistralConverter

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from model_file_cases import FOLDER, TEXTS

ROOT = FOLDER / "tokenizers"
CORPUS = (FOLDER.parents[2] / "docs/hub.md").read_text().splitlines()
WORDS = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"

EXTRA = dict(content="<extra>", special=True, normalized=False, lstrip=False, rstrip=False)
LLAMA = dict(tokenizer_class="LlamaTokenizer", add_bos_token=True)
# Each case's file, its name in the folder, the model_type, and tokenizer_config.json.
CASES = [
    ("bpe.model", "tokenizer.model", "llama", LLAMA),
    ("bpe.model", "tokenizer.model", "llama", LLAMA | dict(legacy=True, add_eos_token=True)),
    ("bpe.model", "tokenizer.model", "llama", LLAMA | dict(add_prefix_space=False)),
    ("bpe.model", "tokenizer.model", "llama", LLAMA | dict(added_tokens_decoder={"420": EXTRA})),
    ("bpe.model", "tokenizer.model", "llama", {}),
    ("bpe.model", "tokenizer.model", "mistral", LLAMA),
    ("bpe.model", "tokenizer.model", "phi3", LLAMA | dict(legacy=False)),
    ("bpe.model", "tokenizer.model", "ernie4_5", LLAMA | dict(added_tokens_decoder={"3": EXTRA})),
    ("bpe.model", "tokenizer.model", "gemma3_text", dict(bos_token="<s>", eos_token="</s>")),
    ("unigram.model", "tokenizer.model", "llama", dict(tokenizer_class="TokenizersBackend")),
    ("unigram.model", "sentencepiece.bpe.model", "xlm-roberta", {}),
]


def train(name, **settings):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS), model_writer=model, minloglevel=2, num_threads=1, **settings
    )
    (ROOT / name).write_bytes(model.getvalue())


def write_tekken():
    merged = [b"e ", b"in", b" a", b"he", b"The", b" s", b"ne", b"line", b"\xc3\xa9", b"li", b"ds"]
    ranked = [bytes([byte]) for byte in range(256)] + merged
    specials = ["<unk>", "<s>", "</s>", "<tool>"]
    file = dict(
        config=dict(pattern=WORDS, default_vocab_size=272, default_num_special_tokens=6),
        special_tokens=[dict(rank=i, token_str=each) for i, each in enumerate(specials)],
        vocab=[dict(token_bytes=base64.b64encode(each).decode()) for each in ranked],
    )
    (ROOT / "tekken.json").write_text(json.dumps(file) + "\n")


def ids_for(source, name, model_type, settings):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(ROOT / source, Path(folder, name))
        Path(folder, "config.json").write_text(json.dumps(dict(model_type=model_type)))
        Path(folder, "tokenizer_config.json").write_text(json.dumps(settings))
        return AutoTokenizer.from_pretrained(folder)(TEXTS)["input_ids"]


def main():
    ROOT.mkdir(parents=True, exist_ok=True)
    as_llama = dict(normalization_rule_name="identity", remove_extra_whitespaces=False)
    as_llama |= dict(model_type="bpe", byte_fallback=True, user_defined_symbols=["<tool>"])
    train("bpe.model", vocab_size=420, **as_llama)
    with tempfile.NamedTemporaryFile("w") as rules:  # The usual rules take 230 kB.
        print("FB01\t66 69\nFF37\t57\n9\t20\nA\t20", file=rules, flush=True)
        train("unigram.model", vocab_size=200, normalization_rule_tsv=rules.name)
    write_tekken()
    results = [(*case, ids_for(*case)) for case in CASES]
    tekken = MistralConverter(str(ROOT / "tekken.json")).converted()
    ids = [tekken.encode(text).ids for text in TEXTS]
    results.append(("tekken.json", "tekken.json", "mistral", dict(add_bos_token=False), ids))
    (ROOT / "cases.jsonl").write_text("".join(json.dumps(each) + "\n" for each in results))


if __name__ == "__main__":
    main()
