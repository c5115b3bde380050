"""proa serve beside llama-server and llama-bench, at equal bits and threads."""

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
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from measure import PROA, RunFailed, kernel_rate

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAIRS = {"a8w4": "q4_0", "a8w8": "q8_0", "none": "f16"}
PROMPT, REPLY, CLIENTS = 512, 96, 8
THREADS = str(len(os.sched_getaffinity(0)))
HEAD_WEIGHTS = 49152 * 576

Rates = dict[str, float]


def llama(program: str) -> str:
    folder = f"{sys.prefix}-llama-native"
    script = Path(__file__).parents[1] / "scripts/install-llama.sh"
    subprocess.run([script, folder, sys.executable], check=True, stdout=sys.stderr)
    return f"{folder}/bin/llama-{program}"


def exported(kind: str, work: Path) -> Path:
    is_gguf = kind in PAIRS.values()
    path = work / f"serving-{kind}{'.gguf' if is_gguf else ''}"
    if not path.exists():
        keys = [f"model_name_or_path={MODEL}", f"export_path={path}", f"quant_type={kind}"]
        keys += ["export_format=gguf"] if is_gguf else []
        subprocess.run([PROA, "export", *keys], check=True, stdout=sys.stderr)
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
                time.sleep(0.1)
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


def server_rates(*command: str | Path) -> Rates:
    """Prompts are random, so that no cache has them."""

    def rate(clients: int, prompt: int, reply: int) -> float:
        prompts = [random.choices(range(100, 40000), k=prompt) for _ in range(clients)]
        return clients * max(prompt, reply) / seconds_for(url, prompts, reply)

    with server(*command) as url:
        rate(1, PROMPT, 1)
        rate(CLIENTS, 1, 16)
        rate(CLIENTS, PROMPT // 4, 1)
        return {
            "prefill, 1": rate(1, PROMPT, 1),
            f"prefill, {CLIENTS}": rate(CLIENTS, PROMPT // 4, 1),
            "decoding, 1": rate(1, 1, REPLY),
            f"decoding, {CLIENTS}": rate(CLIENTS, 1, REPLY),
        }


def bench_rates(file: Path) -> Rates:
    options = ["-t", THREADS, "-p", str(PROMPT), "-n", str(REPLY), "-r", "1", "-o", "json"]
    output = subprocess.check_output(
        [llama("bench"), "-m", file, *options], stderr=subprocess.DEVNULL
    )
    prefill, decoding = (run["avg_ts"] for run in json.loads(output))
    return {"prefill, 1": prefill, "decoding, 1": decoding}


def compare(kind: str, work: Path, rounds: int) -> None:
    ours, theirs = exported(kind, work), exported(PAIRS[kind], work)
    slots = ["-t", THREADS, "-np", str(CLIENTS), "-c", str(CLIENTS * 1024)]
    found: dict[str, list[list[float]]] = defaultdict(list)
    bandwidths = []
    for _ in range(rounds):
        bandwidths.append(kernel_rate("bandwidth"))
        runs = [
            server_rates(PROA, "serve", ours, "--device", "cpu"),
            server_rates(llama("server"), "-m", theirs, *slots),
            bench_rates(theirs),
        ]
        for case in runs[0]:
            found[case].append([run.get(case, 0) for run in runs])
    # With 8-bit activations, Proa reads the 16-bit head in 8.25 bits.
    size = (ours / "model.safetensors").stat().st_size
    size -= 0 if kind == "none" else HEAD_WEIGHTS * 31 // 32
    for case, rates in found.items():
        proa, served, benched = (median(each) for each in zip(*rates, strict=True))
        share = f"{proa * size / 1e9 / median(bandwidths):.0%} of {median(bandwidths):.0f} GB/s"
        print(
            f"| {kind} / {PAIRS[kind]} | {case} | {proa:.0f} | {served:.0f} "
            f"| {f'{benched:.0f}' if benched else ''} | {proa / max(served, benched):.2f}x "
            f"| {share if case == 'decoding, 1' else ''} |",
            flush=True,
        )


def report_speculation(work: Path, rounds: int) -> None:
    code = "\n".join(Path(__file__).read_text().splitlines()[:20])
    tasks = {
        "repeating": f"{code}\n\n# The same again:\n\n{code[:60]}",
        "writing": "The three most important facts about rivers are these.",
    }
    ways = ["", "ngram", str(exported("a8w4", work))]
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    for _ in range(rounds):
        for way in ways:
            options = ["--speculate", way] if way else []
            with server(PROA, "serve", exported("none", work), "--device", "cpu", *options) as url:
                for task, prompt in tasks.items():
                    seconds_for(url, [prompt], REPLY // 2)  # Compiles, and caches the prompt.
                    times[task, way].append(seconds_for(url, [prompt], REPLY))
    print("\n| Speculation's gain | n-grams | A 4-bit draft |\n|---|---|---|")
    for task in tasks:
        plain, *others = (median(times[task, way]) for way in ways)
        print(f"| {task} | " + " | ".join(f"{plain / each:.2f}x" for each in others) + " |")


def report_serving(work: Path, rounds: int) -> None:
    print("\n| Weights | Clients | Proa | llama-server | llama-bench | Speed | Bandwidth |")
    print("|---" * 7 + "|", flush=True)
    for kind in PAIRS:
        compare(kind, work, rounds)
    report_speculation(work, rounds)
