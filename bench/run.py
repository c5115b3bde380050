"""Times Proa beside its peers, and prints one table. docs/performance.md has the method."""

import argparse
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from commands import embedding_rows, export_rows, merge_rows, speech_rows
from evaluation import evaluation_rows
from gemm import compare_gemm
from measure import PROA, WORK, Job, Options
from physics import report_physics
from ranks import report_ranks
from sampling import sampling_rows
from saves import report_saves
from scaling import measure_scaling
from serving import decoding_rows, long_context_rows, report_speculation, start_up_rows
from table import FAILURES, Row, as_table, log
from tasks import task_rows
from training import training_rows
from workloads import WORKLOADS, model_folder


def eager_rows(_: Options) -> Iterator[Row]:
    import eager

    for work, ours, peer, theirs in eager.rows():
        unit, factor = ("ms", 1e3) if ours >= 1e-3 else ("µs", 1e6)
        yield Row(work, unit, ours * factor, peer, theirs * factor)


def ranks(options: Options) -> None:
    for name in ("fifth-lora", "fifth-full"):
        job = Job(name, options.work)
        job.openblas_python = options.openblas
        report_ranks(job, options.setup or "rows+tuned", options.rounds)


def passes(options: Options) -> None:
    model = model_folder("smollm2-fifth", options.work)
    subprocess.run([f"{PROA}_bench_passes", model], check=True)


Group = Callable[[Options], Iterator[Row]]

# They run in this order. A library that this process imports counts in its later children's
# memory, so those that import one come last.
GROUPS: dict[str, Group] = {
    **{name: partial(training_rows, name) for name in WORKLOADS},
    **{name: partial(task_rows, name) for name in ("bert", "resnet", "vision-language", "smolvlm")},
    "grpo": partial(sampling_rows, "GRPO"),
    "kd": partial(sampling_rows, "KD"),
    "evaluation": evaluation_rows,
    "embedding": embedding_rows,
    "speech": speech_rows,
    "decoding": decoding_rows,
    "long-context": long_context_rows,
    "export": export_rows,
    "merge": merge_rows,
    "start-up": start_up_rows,
    "eager": eager_rows,
}
USUAL = [name for name in GROUPS if name not in WORKLOADS or WORKLOADS[name].title]

# These print tables of their own.
REPORTS: dict[str, Callable[[Options], None]] = {
    "passes": passes,
    "physics": lambda given: report_physics(
        given.work, given.rounds, given.compiles, given.openblas
    ),
    "ranks": ranks,
    "saves": lambda given: report_saves(Job("short-full", given.work), given.rounds),
    "scaling": lambda given: measure_scaling(Job("lora", given.work)),
    "speculation": report_speculation,
    "gemm": lambda given: compare_gemm(given.rounds),
}


def parse_arguments() -> tuple[list[str], Options]:
    others = [name for name in GROUPS if name not in USUAL]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        help=f"groups of rows: by default {', '.join(USUAL)}; also {', '.join(others)}. "
        f"Or reports with tables of their own: {', '.join(REPORTS)}",
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--gsm8k", type=Path, help="GSM8K as rows, or for dpo as pairs; else rows of its lengths"
    )
    parser.add_argument(
        "--setup", default="", help="PyTorch's for language models, in place of a search"
    )
    parser.add_argument(
        "--no-compile", dest="compiles", action="store_false", help="do not try torch.compile"
    )
    parser.add_argument("--openblas", default="", metavar="PYTHON", help="has PyTorch on OpenBLAS")
    parser.add_argument("--paddle", default="", metavar="PYTHON", help="has PaddleFormers")
    parser.add_argument("--work", type=Path, default=WORK, help="for models and outputs")
    arguments = vars(parser.parse_args())
    names = arguments.pop("names") or USUAL
    if unknown := set(names) - {*GROUPS, *REPORTS}:
        parser.error(f"unknown: {', '.join(unknown)}")
    if arguments["rounds"] < 1:
        parser.error("--rounds must be 1 or more")
    return names, Options(**arguments)


def rows_of(name: str, options: Options) -> Iterator[Row]:
    """A group that fails leaves a row that says so, and the others go on."""
    log(f"{time.strftime('%X')} {name}:")
    try:
        yield from GROUPS[name](options)
    except FAILURES as failure:
        log(f"  failed: {failure}")
        yield Row(f"`{name}`, which failed", "", None, "", None)


def main() -> None:
    names, options = parse_arguments()
    options.work.mkdir(parents=True, exist_ok=True)
    rows = []
    for name in filter(names.__contains__, GROUPS):
        for row in rows_of(name, options):
            log(str(row))
            rows.append(row)
    if rows:
        print(f"\n{as_table(rows)}", flush=True)
    for name in filter(names.__contains__, REPORTS):
        REPORTS[name](options)


if __name__ == "__main__":
    main()
