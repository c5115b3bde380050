"""The table's rows for `proa serve`, beside llama.cpp at equal bits and threads."""

import contextlib
import json
import os
import random
import socket
import subprocess
import sys
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from statistics import median

from measure import HERE, PROA, PROA_PYTHON, Options, RunFailed, kernel_rate, output_of
from table import Comparison, Figures, Row, Timer
from workloads import TOKENIZER as MODEL

# For each width, Proa's quant_type and llama.cpp's.
WIDTHS = {16: ("none", "f16"), 8: ("a8w8", "q8_0"), 4: ("a8w4", "q4_0")}
CONTEXT, REPLY, CLIENTS = 4000, 64, 8
THREADS = str(len(os.sched_getaffinity(0)))
HEAD_WEIGHTS = 49152 * 576
SPEED = "tokens/s"
LLAMA = Path(f"{sys.prefix}-llama-native")

Command = list[str | Path]


@cache
def llama(program: str) -> Path:
    script = HERE.parent / "scripts/install-llama.sh"
    subprocess.run([script, LLAMA, sys.executable], check=True, stdout=sys.stderr)
    return LLAMA / f"bin/llama-{program}"


def llama_source() -> Path:
    llama("server")
    return max(LLAMA.glob("*/vendor/llama.cpp"))


def exported(kind: str, work: Path, model: str = MODEL) -> Path:
    is_gguf = any(kind == theirs for _, theirs in WIDTHS.values())
    path = work / f"{Path(model).name}-{kind}{'.gguf' if is_gguf else ''}"
    if not path.exists():
        keys = [f"model_name_or_path={model}", f"export_path={path}", f"quant_type={kind}"]
        output_of(PROA, "export", *keys)
    return path


@contextlib.contextmanager
def server(*command: str | Path) -> Iterator[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    line = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError):
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                    break
                time.sleep(0.005)
            yield f"http://127.0.0.1:{port}/v1/completions"
        finally:
            process.terminate()


def seconds_for(url: str, prompts: list[list[int]] | list[str], tokens: int) -> float:
    """Each prompt is a client's, and all start together."""

    def ask(prompt: list[int] | str) -> None:
        body = dict(prompt=prompt, max_tokens=tokens, temperature=0, ignore_eos=True)
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request) as response:
            if json.load(response)["usage"]["completion_tokens"] != tokens:
                raise RunFailed("a reply was cut short")

    start = time.perf_counter()
    with ThreadPoolExecutor(len(prompts)) as pool:
        list(pool.map(ask, prompts))
    return time.perf_counter() - start


def random_prompts(clients: int, tokens: int) -> list[list[int]]:
    """No cache has them."""
    return [random.choices(range(100, 40000), k=tokens) for _ in range(clients)]


def servers(
    timer: Callable[[Command], Figures], bits: int, work: Path, slots: int = 1
) -> dict[str, Timer]:
    ours, theirs = (exported(kind, work) for kind in WIDTHS[bits])
    settings = ["-t", THREADS, "-np", str(slots), "-c", "4096"]
    return {
        "Proa": partial(timer, [PROA, "serve", ours, "--device", "cpu"]),
        "llama-server": lambda: timer([llama("server"), "-m", theirs, *settings]),
    }


def decoding_rates(command: Command) -> Figures:
    with server(*command) as url:
        rates = {}
        for key, clients in {"alone": 1, "together": CLIENTS}.items():
            seconds_for(url, random_prompts(clients, 1), 8)
            rates[key] = clients * REPLY / seconds_for(url, random_prompts(clients, 1), REPLY)
        return rates


def llama_bench_rate(file: Path) -> Figures:
    settings = ["-t", THREADS, "-p", "0", "-n", str(REPLY), "-r", "1", "-o", "json"]
    return {"alone": json.loads(output_of(llama("bench"), "-m", file, *settings))[0]["avg_ts"]}


def decoding_rows(options: Options) -> Iterator[Row]:
    for bits, kinds in WIDTHS.items():
        ours, theirs = (exported(kind, options.work) for kind in kinds)
        timers = servers(decoding_rates, bits, options.work, CLIENTS)
        timers["llama-bench"] = partial(llama_bench_rate, theirs)
        peers = ["llama-server", "llama-bench"]
        timers["memory"] = lambda: {"GB/s": kernel_rate("bandwidth")}
        runs = Comparison(timers, options.rounds)
        work = f"SmolLM2-135M in {bits} bits"
        alone = runs.row(f"Decoding one sequence, {work}", SPEED, "alone", peers=peers)
        yield alone
        yield runs.row(f"Decoding {CLIENTS} sequences, {work}", SPEED, "together", peers=peers[:1])
        # With 8-bit activations, Proa reads the 16-bit head in 8.25 bits.
        size = (ours / "model.safetensors").stat().st_size
        size -= 0 if bits == 16 else HEAD_WEIGHTS * 31 // 32
        rate, limit = alone.ours and alone.ours * size / 1e9, runs.median("memory", "GB/s")
        yield Row(f"{alone.work}, weights read", "GB/s", rate, "The memory's bandwidth", limit)


def long_context_rates(command: Command) -> Figures:
    """The prompt's second request finds it in the cache."""
    prompts = random_prompts(1, CONTEXT)
    with server(*command) as url:
        seconds_for(url, random_prompts(1, 16), 2)
        prefill = CONTEXT / seconds_for(url, prompts, 1)
        return {"prefill": prefill, "decoding": REPLY / seconds_for(url, prompts, REPLY)}


def long_context_rows(options: Options) -> Iterator[Row]:
    runs = Comparison(servers(long_context_rates, 8, options.work), options.rounds)
    work = f"{CONTEXT:,} tokens, SmolLM2-135M in 8 bits"
    yield runs.row(f"A prompt of {work}", SPEED, "prefill")
    yield runs.row(f"Decoding after {work}", SPEED, "decoding")


def first_token_seconds(command: Command) -> Figures:
    start = time.perf_counter()
    with server(*command) as url:
        seconds_for(url, random_prompts(1, 8), 1)
        return {"s": time.perf_counter() - start}


def import_seconds(python: str, package: str) -> Figures:
    start = time.perf_counter()
    path = {"PYTHONPATH": str(Path(PROA).parent / "python")}
    output_of(python, "-c", f"import {package}", environment=path)
    return {"s": time.perf_counter() - start}


def start_up_rows(options: Options) -> Iterator[Row]:
    runs = Comparison(servers(first_token_seconds, 8, options.work), options.rounds)
    yield runs.row("From a server's start to its first token, SmolLM2-135M in 8 bits", "s")
    timers: dict[str, Timer] = {
        "Proa": partial(import_seconds, PROA_PYTHON, "proa"),
        "PyTorch": partial(import_seconds, sys.executable, "torch"),
    }
    yield Comparison(timers, options.rounds).row("Importing the Python package", "s")


def report_speculation(options: Options) -> None:
    work = options.work
    code = "\n".join(Path(__file__).read_text().splitlines()[:20])
    tasks = {
        "repeating": f"{code}\n\n# The same again:\n\n{code[:60]}",
        "writing": "The three most important facts about rivers are these.",
    }
    ways = ["", "ngram", str(exported("a8w4", work))]
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    for _ in range(options.rounds):
        for way in ways:
            flags = ["--speculate", way] if way else []
            with server(PROA, "serve", exported("none", work), "--device", "cpu", *flags) as url:
                for task, prompt in tasks.items():
                    seconds_for(url, [prompt], REPLY // 2)  # Compiles, and caches the prompt.
                    times[task, way].append(seconds_for(url, [prompt], REPLY))
    print("\n| Speculation's gain | n-grams | A 4-bit draft |\n|---|---|---|")
    for task in tasks:
        plain, *others = (median(times[task, way]) for way in ways)
        print(f"| {task} | " + " | ".join(f"{plain / each:.2f}x" for each in others) + " |")
