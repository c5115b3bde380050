"""Times the preparation of a corpus against the tokenizers library, and finds its private memory.

Proa's time is a whole command's: it reads and parses the file, tokenizes it into an empty cache,
and writes .bin and .idx files. The peer's is only that spent in encode_batch_fast, on all cores.
"""

import argparse
import itertools
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

PROA = os.environ.get("PROA", "build/proa")
DOCUMENT_CHARACTERS = 4096
PEER_BATCH = 2048
MIB = 1 << 20


def write_corpus(text: str, size: int, rows: Path, plain: Path) -> None:
    """The text over and over, as rows and as one document."""
    starts = range(0, len(text), DOCUMENT_CHARACTERS)
    documents = itertools.cycle(text[at : at + DOCUMENT_CHARACTERS] for at in starts)
    with rows.open("w") as row_file, plain.open("wb") as plain_file:
        while size > 0:
            document = next(documents)
            row_file.write(json.dumps({"text": document}, ensure_ascii=False) + "\n")
            size -= plain_file.write(document.encode())


def run_proa(model: str, corpus: Path) -> tuple[float, int, int]:
    """Seconds, tokens, and the most anonymous memory that sampling saw."""
    with tempfile.TemporaryDirectory(dir=corpus.parent) as work:
        keys = [f"model_name_or_path={model}", "stage=PT", f"train_dataset_path={corpus}"]
        keys += [f"data_cache={work}/cache", f"output_prefix={work}/tokens"]
        start, peak = time.perf_counter(), 0
        child = subprocess.Popen([PROA, "data", *keys], stderr=subprocess.PIPE, text=True)
        while child.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
            peak = max(peak, int(found[1]) * 1024 if found else 0)
            time.sleep(0.02)
        seconds = time.perf_counter() - start
    log = child.communicate()[1]
    tokens = re.search(r"(\d+) tokens of which", log)
    if child.returncode != 0 or not tokens:
        raise SystemExit(log)
    return seconds, int(tokens[1]), peak


def run_peer(tokenizer: Tokenizer, rows: Path) -> tuple[float, int]:
    """Seconds, and tokens with an EOS for each document."""
    seconds, tokens = 0.0, 0
    with rows.open() as lines:
        while texts := [json.loads(line)["text"] for line in itertools.islice(lines, PEER_BATCH)]:
            start = time.perf_counter()
            encodings = tokenizer.encode_batch_fast(texts)
            seconds += time.perf_counter() - start
            tokens += sum(len(encoding) + 1 for encoding in encodings)
    return seconds, tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a text file, which is repeated")
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", type=Path, help="needs room for four times the corpus")
    arguments = parser.parse_args()
    local = Path(arguments.model) / "tokenizer.json"
    file = str(local) if local.exists() else hf_hub_download(arguments.model, "tokenizer.json")
    tokenizer = Tokenizer.from_file(file)

    with tempfile.TemporaryDirectory(dir=arguments.work) as work:
        rows, plain = Path(work, "corpus.jsonl"), Path(work, "corpus.txt")
        write_corpus(arguments.text.read_text(), arguments.megabytes * 10**6, rows, plain)
        times: dict[str, list[float]] = {"tokenizers": [], rows.name: [], plain.name: []}
        peaks = dict.fromkeys(times, 0)
        for _ in range(arguments.rounds):
            seconds, wanted = run_peer(tokenizer, rows)
            times["tokenizers"].append(seconds)
            for corpus in (rows, plain):
                seconds, tokens, peak = run_proa(arguments.model, corpus)
                if corpus == rows and tokens != wanted:
                    raise SystemExit(f"Proa made {tokens} tokens, and the peer {wanted}")
                times[corpus.name].append(seconds)
                peaks[corpus.name] = max(peaks[corpus.name], peak)

    print("| Run | MB/s | Against tokenizers | Private MiB |\n|---|---|---|---|")
    for name, taken in times.items():
        speed = arguments.megabytes / statistics.median(taken)
        ratio = statistics.median(times["tokenizers"]) / statistics.median(taken)
        print(f"| {name} | {speed:.1f} | {ratio:.2f}x | {peaks[name] // MIB or ''} |")


if __name__ == "__main__":
    main()
