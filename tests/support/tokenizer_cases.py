"""Texts and tokenizer pipelines for the stored fixtures and for the live comparison."""

import json
import string

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

AWKWARD_TEXTS = [
    "",
    " ",
    "The ferry leaves at nine, and it's never late.",
    "  two  spaces,\ta tab\r\n\n\n   and an indent  ",
    "I'LL say they've 1234567 items at $3.50 (٣٤٥, ², Ⅷ)...!?",
    "Người Việt ăn phở; Ngu\u031bo\u031b\u0300i Vie\u0302\u0323t; q\u0307\u0323",
    "渡船九点出发。フェリーはｶﾞ九時、배는 \u1100\u1161\u11a8 \uac00\u11a7",
    "İstanbul STRAßE ΟΔΟΣ ﬁn Å ㎒ ǅ नमस्ते क़",
    "👩🏽‍🚀🇳🇴 \x00\x1f\x7f\x85\xa0\u180e\u200b\u2028\u3000\ufeff\ufffd\U0010ffff",
    "the<s>ferry </s> leaves<s></s>▁▁at ▁nine",
    "a  <left>  b  <right>  c <left><right> <left>",
    "word, sword words (word) _word ShipShape shipshape<|a|><|a|>b",
]

WORD_SPLITS = {
    "llama3": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "qwen": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
}
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
SPECIALS = ["<unk>", "<s>", "</s>"]


def train(corpus, size, pre_tokenizer, model_options, first_tokens=(), **trainer_options):
    tokenizer = Tokenizer(models.BPE(**model_options))
    tokenizer.pre_tokenizer = pre_tokenizer
    reserved = [*SPECIALS, *first_tokens]
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=reserved, show_progress=False, **trainer_options
    )
    tokenizer.train_from_iterator(corpus, trainer)
    spec = json.loads(tokenizer.to_str())
    del spec["added_tokens"][len(SPECIALS) :]
    return Tokenizer.from_str(json.dumps(spec))


def byte_level(corpus, merges):
    splitter = pre.ByteLevel(add_prefix_space=False)
    tokenizer = train(corpus, 259 + merges, splitter, {}, initial_alphabet=splitter.alphabet())
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def byte_fallback(corpus, merges):
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    spec = json.loads(
        train(corpus, 63 + merges, pre.Metaspace(), options, limit_alphabet=60).to_str()
    )
    vocab = spec["model"]["vocab"]
    for byte in range(256):
        vocab[f"<0x{byte:02X}>"] = len(vocab)
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1, 0),
        ]
    )
    return tokenizer


def affixed(corpus, merges):
    affixes = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}
    options = {"unk_token": "<unk>", **affixes}
    # The trainer would number these at random, and break ties between merges by number.
    letters = list(string.ascii_lowercase)
    forms = [start + c + end for c in letters for start in ("", "##") for end in ("", "</w>")]
    alphabet = {"initial_alphabet": letters, "limit_alphabet": len(letters)}
    return train(corpus, 107 + merges, pre.Whitespace(), options, forms, **alphabet, **affixes)


def spaced(corpus, merges):
    """Its tokens hold spaces, which only the pair spelling of merges can write."""
    return train(corpus, 63 + merges, None, {"unk_token": "<unk>"}, limit_alphabet=60)


BASES = {base.__name__: base for base in (byte_level, byte_fallback, affixed, spaced)}


def split_then_bytes(*splits):
    return pre.Sequence([*splits, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


def framed(single):
    return processors.TemplateProcessing(single=single, special_tokens=[("<s>", 1), ("</s>", 2)])


def flagged_tokens():
    return [
        AddedToken("<left>", lstrip=True, normalized=False, special=True),
        AddedToken("<right>", rstrip=True, normalized=False),
        AddedToken("word", single_word=True, normalized=False),
        AddedToken("shipshape", normalized=True),
        AddedToken("<|a|>", normalized=False, special=True),
        AddedToken("<|a|>b", normalized=False),
    ]


def variants():
    """Yields the name of each pipeline, the name of its base, and what it changes there."""
    yield "gpt2", "byte_level", {}
    yield "prefix_space", "byte_level", {"pre_tokenizer": pre.ByteLevel(add_prefix_space=True)}
    yield (
        "llama3",
        "byte_level",
        {
            "pre_tokenizer": split_then_bytes(pre.Split(Regex(WORD_SPLITS["llama3"]), "isolated")),
            "post_processor": processors.Sequence(
                [processors.ByteLevel(trim_offsets=False), framed("<s> $A")]
            ),
            "model": {"ignore_merges": True},
            "unmergeable": "Ġnever",
        },
    )
    qwen = split_then_bytes(pre.Split(Regex(WORD_SPLITS["qwen"]), "isolated"))
    yield "qwen", "byte_level", {"normalizer": norm.NFC(), "pre_tokenizer": qwen}
    roberta = processors.RobertaProcessing(("</s>", 2), ("<s>", 1), trim_offsets=False)
    yield "roberta", "byte_level", {"post_processor": roberta}
    yield (
        "llama2",
        "byte_fallback",
        {
            "normalizer": norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]),
            "pre_tokenizer": None,
            "post_processor": framed("<s> $A"),
            "added": flagged_tokens(),
        },
    )
    yield (
        "gemma",
        "byte_fallback",
        {
            "normalizer": norm.Replace(" ", "▁"),
            "pre_tokenizer": pre.Split(" ", "merged_with_previous"),
            "post_processor": framed("<s> $A </s>"),
        },
    )
    for scheme in ("always", "first", "never"):
        yield (
            f"metaspace_{scheme}",
            "byte_fallback",
            {
                "pre_tokenizer": pre.Metaspace(prepend_scheme=scheme, split=scheme != "first"),
                "decoder": decoders.Metaspace(prepend_scheme=scheme),
                "added": flagged_tokens(),
            },
        )
    yield "added_tokens", "byte_level", {"normalizer": norm.Lowercase(), "added": flagged_tokens()}
    yield "affixes", "affixed", {}
    yield (
        "fused_unknown",
        "affixed",
        {"model": {"fuse_unk": True}, "decoder": decoders.BPEDecoder()},
    )
    yield "spaces_in_merges", "spaced", {"decoder": decoders.Fuse()}

    normalizers = {
        "nfd": norm.NFD(),
        "nfkc": norm.NFKC(),
        "unaccented": norm.Sequence([norm.NFKD(), norm.StripAccents(), norm.Lowercase()]),
        "squeezed": norm.Sequence([norm.Strip(), norm.Replace(Regex(r"\s{2,}"), " ")]),
    }
    for name, normalizer in normalizers.items():
        yield name, "byte_level", {"normalizer": normalizer}
    as_bytes = {"normalizer": norm.ByteLevel(), "pre_tokenizer": None}
    yield "bytes_in_normalizer", "byte_level", as_bytes

    splits = {
        "digits": [pre.Digits(individual_digits=True), pre.Punctuation("contiguous")],
        "numbers": [pre.WhitespaceSplit(), pre.Digits(), pre.Punctuation()],
        "delimiter": [pre.CharDelimiterSplit("e")],
        "inverted": [pre.Split(Regex(r"\w{1,4}"), "merged_with_next", invert=True)],
        "empty_matches": [pre.Split(Regex(r"(?=r)|e*"), "isolated")],
        **{name: [pre.Split(Regex("[e ]"), name)] for name in BEHAVIORS},
    }
    for name, steps in splits.items():
        yield f"split_{name}", "byte_level", {"pre_tokenizer": split_then_bytes(*steps)}


def vary(base, changes):
    changes = dict(changes)
    spec = json.loads(base.to_str())
    spec["model"] |= changes.pop("model", {})
    if token := changes.pop("unmergeable", None):
        spec["model"]["vocab"].setdefault(token, len(spec["model"]["vocab"]))
    added = changes.pop("added", [])
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    for stage, value in changes.items():
        setattr(tokenizer, stage, value)
    tokenizer.add_tokens(added)
    return Tokenizer.from_str(tokenizer.to_str())
