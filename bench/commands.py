"""The table's rows for commands that run once: embedding, speech, export and merging.

Proa's time is its whole command's. A peer's leaves out starting Python and its imports, and for
embedding and speech also loading the model.
"""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from command_peer import EMBEDDER, TRANSCRIBER
from measure import HERE, PROA, TUNED_ALLOCATOR, Options, output_of
from serving import exported, llama_source
from table import Comparison, Figures, Row, Timer
from workloads import HAS_BF16, hub_folder, model_folder

TEXTS, CLIPS = 500, 8


def command_seconds(*command: str | Path, output: Path | None = None) -> Figures:
    """`output` is what the command writes, which must be new."""
    if output:
        shutil.rmtree(output, ignore_errors=True)
        output.mkdir()
    start = time.perf_counter()
    output_of(*command)
    return {"s": time.perf_counter() - start}


def peer(*arguments: str | Path) -> Figures:
    script = HERE / "command_peer.py"
    printed = output_of(sys.executable, script, *arguments, environment=TUNED_ALLOCATOR)
    return {"s": float(printed.splitlines()[-1])}


def texts(count: int, gsm8k: Path | None) -> list[str]:
    """GSM8K's questions, or else as many lines of the manual."""
    if gsm8k:
        rows = gsm8k.read_text().splitlines()[:count]
        return [json.loads(row)["messages"][0]["content"] for row in rows]
    pages = sorted(HERE.parent.glob("docs/*.md"))
    lines = [line for page in pages for line in page.read_text().splitlines()]
    return [line for line in lines if line[:1].isalpha() and len(line) > 100][:count]


def embedding_rows(options: Options) -> Iterator[Row]:
    model, rows = hub_folder(EMBEDDER), options.work / "texts.jsonl"
    lines = [json.dumps({"text": text}) + "\n" for text in texts(TEXTS, options.gsm8k)]
    rows.write_text("".join(lines))

    def predict(folder: Path, *flags: str) -> Figures:
        return command_seconds(PROA, "predict", folder, rows, "--json", "--device", "cpu", *flags)

    timers: dict[str, Timer] = {
        "Proa": partial(predict, model, *["--bf16"] * HAS_BF16),
        "PyTorch": partial(peer, "embed_in_torch", model, rows),
        "ONNX Runtime": partial(peer, "embed_in_onnx", model, rows, "model"),
        "Proa a8w8": lambda: predict(exported("a8w8", options.work, EMBEDDER)),
        "Proa int8": partial(predict, model, "--int8"),
        "ONNX Runtime in int8": partial(peer, "embed_in_onnx", model, rows, "model_quantized"),
    }
    runs = Comparison(timers, options.rounds)
    work = f"Embedding {TEXTS} texts with all-MiniLM-L6-v2"
    yield runs.row(work, "s", peers=["PyTorch", "ONNX Runtime"])
    yield runs.row(f"{work}, `a8w8`", "s", ours="Proa a8w8")
    yield runs.row(f"{work}, `--int8`", "s", ours="Proa int8")


def speech_rows(options: Options) -> Iterator[Row]:
    model, clips = hub_folder(TRANSCRIBER), options.work / "clips"
    subprocess.check_call([HERE.parent / "scripts/install-packages.sh", "speech"])
    clips.mkdir(exist_ok=True)
    for index, text in enumerate(texts(CLIPS, options.gsm8k)):
        words = " ".join(text.split()[:50])  # They fit one window of 30 seconds.
        output_of("espeak-ng", "-s", "150", "-w", clips / f"{index}.wav", "--", words)

    def predict(folder: Path) -> Figures:
        return command_seconds(PROA, "predict", folder, clips, "--language=en", "--device=cpu")

    timers: dict[str, Timer] = {
        "Proa": partial(predict, model),
        "Proa a8w8": lambda: predict(exported("a8w8", options.work, TRANSCRIBER)),
    }
    for kind in ("float32", "int8"):
        arguments = [model, options.work / "whisper-ctranslate2", clips]
        timers[f"faster-whisper in {kind}"] = partial(peer, "transcribe", *arguments, kind)
    runs = Comparison(timers, options.rounds)
    work = f"Transcribing {CLIPS} clips with whisper-tiny"
    yield runs.row(work, "s", peers=["faster-whisper in float32"])
    yield runs.row(f"{work}, `a8w8`", "s", ours="Proa a8w8")


def tuned_models(work: Path) -> tuple[Path, Path]:
    """The base, and a folder with `adapter`, and `first` and `second` that differ from the base."""
    base, folder = model_folder("smollm2-135m", work), work / "tuned"
    if not (folder / "second/config.json").exists():
        peer("write_tuned", base, folder)
    return base, folder


def export_rows(options: Options) -> Iterator[Row]:
    (base, tuned), output = tuned_models(options.work), options.work / "exported"
    export = partial(command_seconds, PROA, "export", f"model_name_or_path={base}", output=output)
    timers: dict[str, Timer] = {
        "Proa": partial(export, f"lora_path={tuned / 'adapter'}", f"export_path={output}"),
        "PEFT": partial(peer, "merge_adapter", base, tuned / "adapter", output),
    }
    yield Comparison(timers, options.rounds).row("Exporting SmolLM2-135M with an adapter", "s")
    file = output / "model.gguf"
    timers = {
        "Proa": partial(export, "quant_type=q8_0", f"export_path={file}"),
        "llama.cpp's converter": lambda: peer("write_gguf", llama_source(), base, file),
    }
    yield Comparison(timers, options.rounds).row("Exporting SmolLM2-135M as GGUF, `q8_0`", "s")


def merge_rows(options: Options) -> Iterator[Row]:
    (base, tuned), output = tuned_models(options.work), options.work / "merged"
    models = [str(tuned / "first"), str(tuned / "second")]
    keys = [f"model_path_list={','.join(models)}", f"output_path={output}"]
    merge = partial(command_seconds, PROA, "merge", *keys, output=output)
    trimming = [f"base_model_path={base}", "reserve_p=0.5", "rescale=false"]
    for method, more in {"linear": [], "ties": trimming}.items():
        timers: dict[str, Timer] = {
            "Proa": partial(merge, f"merge_method={method}", *more),
            "PyTorch": partial(peer, "merge_models", method, base, output, *models),
        }
        yield Comparison(timers, options.rounds).row(f"Merging two SmolLM2-135M, `{method}`", "s")
