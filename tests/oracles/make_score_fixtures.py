"""Writes sacrebleu's and rouge-score's scores of seeded texts, and SciPy's confidence intervals."""

import json
import random
from pathlib import Path

import regex
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer
from scipy import stats

FOLDER = Path(__file__).parents[1] / "fixtures" / "scores"
PAIRS = 40
MARKS = [*".,-'\"()!?/:%$\n\t", "...", "-\n", "&amp;", "&amp;lt;", "&quot;", "<skipped>", "\x1f"]
NUMBERS = ["3.5", "1,234", "7", "10-20", "2.", ".5"]
WIDE = [*"，。！“”—…\u3000\u00a0😀𠀀", "ＡＢ", "GPU", "2024"]
BEYOND_ASCII = [
    "été",
    "déjà",
    "Straße",
    "İl",
    "ΟΔΟΣ",
    "οδος",
    "мир",
    "Мир",
    "हिन्दी",
    "한국어",
    "’",
    "—",
]

# By script: a word that every reference starts with, the others, and sacrebleu's tokenizer.
SCRIPTS = {
    "ascii": ("The", ["the", "cat", "Cat", "sat", "on", "a", "mat", "well-known", "it's"], "13a"),
    "accents": ("Été", BEYOND_ASCII, "13a"),
    "chinese": ("今天", ["天气", "很好", "我们", "去", "公园", *WIDE], "zh"),
    "japanese": ("これは", ["天気", "が", "いい", "ラーメン", "々", "・", *WIDE], "char"),
    "thai": ("วันนี้", ["อากาศ", "ดี", "มาก", "ที่นี่", "๑๒"], "char"),
}


class AnyScript:
    """The words that Proa documents for ROUGE. rouge-score's own tokenizer keeps only ASCII."""

    ALONE = r"[[\p{Ideographic}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}ー]&&\p{L}]"
    JOINED = rf"[[\p{{L}}\p{{Nd}}]--{ALONE}]"

    def tokenize(self, text):
        word = rf"(?V1){self.ALONE}\p{{M}}*|{self.JOINED}(?:{self.JOINED}|\p{{M}})*"
        return regex.findall(word, text.lower().replace("ς", "σ"))


def pairs_of(script, rng):
    first, words, tokenizer = SCRIPTS[script]
    pool = words * 4 + MARKS + NUMBERS
    gaps = [" ", " ", ""] if tokenizer == "13a" else ["", "", "", " "]

    def piece():
        return rng.choice(pool) + rng.choice(gaps)

    for _ in range(PAIRS):
        pieces = [first + " "] + [piece() for _ in range(rng.choice([0, 1, 3, 8, 20]))]
        noise = rng.choice([0, 0.2, 0.5, 1])
        text = [p if rng.random() > noise else piece() * rng.randrange(3) for p in pieces]
        yield "".join(text), "".join(pieces)


def overlaps(rng):
    for script, (_, _, tokenizer) in SCRIPTS.items():
        rouge = RougeScorer(["rougeL"], tokenizer=None if script == "ascii" else AnyScript())
        for text, reference in pairs_of(script, rng):
            yield {
                "text": text,
                "reference": reference,
                "rouge_l": rouge.score(reference, text)["rougeL"].fmeasure,
                "bleu": sacrebleu.sentence_bleu(text, [reference], tokenize=tokenizer).score / 100,
                "chrf": sacrebleu.sentence_chrf(text, [reference]).score / 100,
            }


def intervals(rng):
    for rows in (2, 3, 4, 5, 12, 41):
        right = [int(rng.random() < 0.3) for _ in range(rows)]
        wilson = stats.binomtest(sum(right), rows).proportion_ci(method="wilson")
        yield {"scores": right, "interval": list(wilson)}
        a, b = ([round(rng.gauss(2, 3), 2) for _ in range(rows)] for _ in "ab")
        yield {"scores": a, "interval": list(stats.ttest_1samp(a, 0).confidence_interval())}
        paired = stats.ttest_rel(a, b).confidence_interval()
        yield {"scores": a, "others": b, "interval": list(paired)}


if __name__ == "__main__":
    for make in (overlaps, intervals):
        lines = [json.dumps(case, ensure_ascii=False) + "\n" for case in make(random.Random(0))]
        (FOLDER / f"{make.__name__}.jsonl").write_text("".join(lines))
