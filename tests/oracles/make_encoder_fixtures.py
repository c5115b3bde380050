"""Writes tests/fixtures/encoders.

Run it with the peers' Python, which `make peers` sets up.
"""

import json
import re
import shutil
import struct
import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file
from sklearn import metrics
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splitters

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

import text_task_cases as cases  # noqa: E402
from tokenizer_cases import AWKWARD_TEXTS  # noqa: E402

CORPUS = [
    *cases.TEXTS,
    *(row["text"] for row in cases.ROWS),
    *(" ".join(row["tokens"]) for row in cases.SENTENCES),
]
PROBES = [*CORPUS, *AWKWARD_TEXTS, "ﬁne\u00a0e\u0301\u200b", "a" * 101, "no [MASK] <mask>'s"]
BERT_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ROBERTA_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", AddedToken("<mask>", lstrip=True)]


def chars_map(replacements):
    """SentencePiece's double-array trie, with a block of 256 units for each node."""
    units, texts, blocks = [256 << 10] + [0] * 511, b"", {b"": 256}
    for key, text in replacements.items():
        for end in range(1, len(key.encode()) + 1):
            prefix = key.encode()[:end]
            place = blocks[prefix[:-1]] ^ prefix[-1]
            if prefix not in blocks:
                blocks[prefix] = len(units)
                units += [0] * 256
                units[place] = (place ^ blocks[prefix]) << 10 | prefix[-1]
        units[place] |= 1 << 8
        units[blocks[prefix]] = 1 << 31 | len(texts)
        texts += text.encode() + b"\0"
    return struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + texts


def word_piece(lowercase):
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer = splitters.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.decoder = decoders.WordPiece()
    trainer = trainers.WordPieceTrainer(vocab_size=96, special_tokens=BERT_SPECIALS)
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def unigram():
    tokenizer = Tokenizer(models.Unigram())
    table = chars_map({"ﬁ": "fi", "\u00a0": " ", "e\u0301": "É", "\u200b": ""})
    tokenizer.normalizer = normalizers.Precompiled(table)
    tokenizer.pre_tokenizer = splitters.Sequence(
        [splitters.WhitespaceSplit(), splitters.Metaspace()]
    )
    tokenizer.decoder = decoders.Metaspace()
    trainer = trainers.UnigramTrainer(
        vocab_size=96, special_tokens=ROBERTA_SPECIALS, unk_token="<unk>"
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def byte_pairs():
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer = splitters.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=96, special_tokens=ROBERTA_SPECIALS)
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def write_tokenizer(case, folder):
    if case == "bert-tagger":  # As early checkpoints have it.
        vocab = word_piece(False).get_vocab()
        (folder / "vocab.txt").write_text("".join(f"{t}\n" for t in sorted(vocab, key=vocab.get)))
        (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}\n')
        return transformers.BertTokenizer.from_pretrained(folder)
    if "roberta" in case:
        tokenizer = unigram() if "xlm" in case else byte_pairs()
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    else:
        tokenizer = word_piece(True)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    pad = "<pad>" if "roberta" in case else "[PAD]"
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token=pad)


def make_model(case):
    family, head = case.split("-")
    sizes = dict(hidden_size=12, num_attention_heads=3, num_hidden_layers=2, vocab_size=96)
    sizes |= {"hidden_dim" if family == "distilbert" else "intermediate_size": 20}
    sizes |= dict(max_position_embeddings=cases.LONGEST + 2 * ("roberta" in family))
    sizes |= dict(use_task_id=True) if family == "ernie" else {}
    sizes |= dict(type_vocab_size=1) if "roberta" in family else {}
    sizes["id2label"] = dict(enumerate(cases.TAGS if head == "tagger" else cases.CLASSES))
    config = transformers.AutoConfig.for_model(family.replace("_", "-"), **sizes)
    model = {
        "classifier": transformers.AutoModelForSequenceClassification,
        "tagger": transformers.AutoModelForTokenClassification,
        "embedder": transformers.AutoModel,
    }[head].from_config(config)
    for name, weight in model.named_parameters():
        is_scale = weight.ndim == 1 and name.endswith("weight")
        torch.nn.init.normal_(weight, float(is_scale), 0.3 if weight.ndim > 1 else 0.1)
    return model.eval()  # Without dropout, also in training.


def write_modules(case, folder):
    takes_mean = case == "bert-embedder"
    kinds = {"": "Transformer", "1_Pooling": "Pooling"}
    kinds |= {"2_Normalize": "Normalize"} if takes_mean else {}
    modules = [{"path": p, "type": f"sentence_transformers.models.{k}"} for p, k in kinds.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    pooling = {"pooling_mode_cls_token": not takes_mean, "pooling_mode_mean_tokens": takes_mean}
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))


def embed(case, states, mask):
    if case != "bert-embedder":
        return states[:, 0]
    return torch.nn.functional.normalize((states * mask[..., None]).sum(1) / mask.sum(1)[:, None])


def labelled(tokenizer, rows):
    if "text" in rows[0]:
        batch = tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt")
        return dict(batch, labels=torch.tensor([cases.CLASSES.index(r["label"]) for r in rows]))
    words = [row["tokens"] for row in rows]
    batch = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
    labels = torch.full_like(batch["input_ids"], -100)
    for i, row in enumerate(rows):
        for word, tag in enumerate(row["ner_tags"]):
            labels[i, batch.word_ids(i).index(word)] = cases.TAGS.index(tag)
    return dict(batch, labels=labels)


def entities_in(tags):
    """Each row becomes letters: l or p for I-LOC and I-PER, and capitals for B."""
    rows = ["".join("OLlPp"[tag] for tag in row) for row in tags]
    return {(m.span(), m[0][0].upper()) for m in re.finditer("[Ll]l*|[Pp]p*", " ".join(rows))}


def score(model, batch):
    result = model(**batch)
    counted = batch["labels"] != -100
    answers = result.logits.argmax(-1)
    pair = batch["labels"][counted].tolist(), answers[counted].tolist()
    if answers.ndim == 1:
        figures = metrics.precision_recall_fscore_support(*pair, average="macro", zero_division=0)
    else:
        wanted, found = (
            entities_in(row[keep] for row, keep in zip(tags, counted, strict=True))
            for tags in (batch["labels"], answers)
        )
        right = len(wanted & found)
        figures = right / len(found), right / len(wanted), 2 * right / (len(found) + len(wanted))
    scores = dict(zip(["eval_precision", "eval_recall", "eval_f1"], figures, strict=False))
    scores |= dict(eval_loss=result.loss.item(), eval_accuracy=metrics.accuracy_score(*pair))
    return dict(scores=scores, confusion=metrics.confusion_matrix(*pair).tolist())


def train(model, tokenizer, rows, folder):
    optimizer = torch.optim.SGD(model.parameters(), cases.TRAINING["learning_rate"])
    steps = []
    for part in (rows[:4], rows[4:]):
        loss = model(**labelled(tokenizer, part)).loss
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), cases.TRAINING["max_grad_norm"])
        optimizer.step()
        optimizer.zero_grad()
        steps.append([loss.item(), norm.item()])
    save_file(model.state_dict(), folder / "trained.safetensors")
    return dict(steps=steps) | score(model, labelled(tokenizer, rows))


def write_case(case):
    torch.manual_seed(1)
    folder = cases.FIXTURES / case
    model = make_model(case)
    model.save_pretrained(folder)
    tokenizer = write_tokenizer(case, folder)
    pipeline = tokenizer.backend_tokenizer
    ids = [pipeline.encode(text).ids for text in PROBES]
    expected = dict(probes=PROBES, ids=ids, decoded=pipeline.decode_batch(ids))
    batch = tokenizer(cases.TEXTS, padding=True, return_tensors="pt")
    if getattr(model.config, "type_vocab_size", 0) > 1:
        batch["token_type_ids"] = (
            (torch.arange(batch["input_ids"].shape[1]) > 2).repeat(4, 1).long()
        )
    plain = {name: value for name, value in batch.items() if name != "token_type_ids"}
    outputs = [model(**inputs)[0] for inputs in (batch, plain)]
    if case in cases.EMBEDDERS:
        write_modules(case, folder)
        outputs = [embed(case, states, batch["attention_mask"]) for states in outputs]
        expected["embeddings"] = outputs[1].tolist()
    elif case in cases.CLASSIFIERS:
        classify = transformers.pipeline("text-classification", model, tokenizer=tokenizer)
        expected["labels"] = classify(cases.TEXTS, top_k=None)
        expected["cut"] = classify(cases.LONG_TEXT, truncation=True, max_length=cases.LONGEST)[0]
    elif case == "bert-tagger":
        tag = transformers.pipeline("ner", model, tokenizer=tokenizer, aggregation_strategy="first")
        expected["entities"] = tag(cases.TEXTS)
    expected["inputs"] = {name: value.flatten().tolist() for name, value in batch.items()}
    expected["outputs"] = outputs[0].flatten().tolist()
    if case not in cases.EMBEDDERS:
        expected |= train(model, tokenizer, cases.rows_for(case), folder)
    (folder / "expected.json").write_text(json.dumps(expected, default=float) + "\n")


if __name__ == "__main__":
    shutil.rmtree(cases.FIXTURES, ignore_errors=True)
    for each in cases.CLASSIFIERS + cases.TAGGERS + cases.EMBEDDERS:
        write_case(each)
