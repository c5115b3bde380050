"""The checkpoints that other programs wrote, and the rows that they are compared on."""

from pathlib import Path

FOLDER = Path(__file__).parents[1] / "fixtures/model_files"
VOCABULARY = 37
ROWS = [[3, 35, 8, 21, 13, 5, 30, 2, 17, 9, 26], [11, 6, 19, 1]]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmnopqrstuvwxyz"]
SENTENCE = "p a d d l e"

TEXTS = [
    "",
    "The model reads a file.",
    " one leading space",
    "two  spaces, a tab\tand\nlines \n",
    "<s>after</s> special <s> tokens",
    "a <tool> and<tool>its <extra> call",
    "ﬁne Ｗide é 世界 😀 1234",
]
