"""Small data of each kind that tiny models can learn, and such models."""

import csv
import itertools

import numpy as np
from commands import ROOT, succeed, write_rows

ENCODER = ROOT / "tests/fixtures/encoders/bert-embedder"
RESNET = ROOT / "tests/fixtures/image_classifiers/basic"
FILLERS = ["the", "crew", "ferry", "port", "and", "again", "was", "sailed"]
MOODS = dict(happy="fine", quiet="calm", angry="late")


def sentences(count):
    """Distinct texts, each with one word that gives its label away."""
    random, rows = np.random.default_rng(0), {}
    for label in itertools.cycle(MOODS):
        words = [*random.choice(FILLERS, 4), MOODS[label]]
        rows[" ".join(random.permutation(words))] = label
        if len(rows) == count:
            return [list(row) for row in rows.items()]


def write_table(path, rows, header=("text", "label")):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def exchange(question, answer):
    return [dict(role="user", content=question), dict(role="assistant", content=answer)]


def write_chats(path, count=60):
    return write_rows(
        path, [dict(messages=exchange(f"Ship {i}?", "Ahoy there!")) for i in range(count)]
    )


def write_pairs(path, count=60):
    rows = [dict(instruction=f"Ship {i}?", chosen="Ahoy!", rejected="No.") for i in range(count)]
    return write_rows(path, rows)


def write_tagged(path, count=90):
    def tagged(word):
        return f"{word} {'B-MOOD' if word in MOODS.values() else 'O'}\n"

    blocks = ["".join(map(tagged, text.split())) for text, _ in sentences(count)]
    path.write_text("\n".join(blocks))
    return path


def write_prose(path):
    path.write_text("".join(f"Day {i}: the ferry sailed, and was late.\n\n" for i in range(200)))
    return path


def make_chat_model(folder):
    """A tiny one that has begun to learn English."""
    keys = dict(max_steps=30, output_dir=folder, options=dict(cwd=ROOT))
    succeed("train", "examples/demo/scratch.yaml", **keys)
    return folder
