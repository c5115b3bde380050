"""The table's rows for training language models."""

from collections.abc import Callable, Iterator
from functools import cache, partial

from flops import useful_flops_per_token
from measure import GIB, Job, Options, Result, RunFailed, kernel_rate
from table import Comparison, Figures, Row, Timer, log
from workloads import HAS_BF16, WORKLOADS

SPEED = "tokens/s"

# Keys whose runs are set beside PyTorch, and keys whose runs are set beside Proa's plain one.
FASTER = dict.fromkeys(["lora", "gsm8k", "deltanet"], ["int8=true"])
COSTLIER = {"lora": ["lora_dropout=0.05"], "full": ["optim=adamw_8bit", "optim=muon"]}


def figures_of(run: Callable[..., Result], *arguments: str) -> Figures:
    result = run(*arguments)
    memory = result.peak_bytes / GIB
    return {SPEED: result.tokens_per_second, "GiB": memory, "first loss": result.first_loss}


@cache
def fastest_setup(name: str, options: Options) -> str:
    """Runs PyTorch row by row, and then tries each change on the fastest set-up so far."""
    job = Job(name, options.work)
    job.openblas_python = options.openblas
    speeds: dict[str, float] = {}

    def attempt(setup: str) -> str:
        try:
            speeds[setup] = job.torch(setup).tokens_per_second
            log(f"  PyTorch {setup} on {name}: {speeds[setup]:.0f} {SPEED}")
        except RunFailed as failure:
            log(f"  PyTorch {setup} on {name} failed: {failure}")
        return max(speeds, key=speeds.__getitem__, default=setup)

    attempt("rows+tuned")
    best = attempt("batch+tuned")
    extras = {
        "looped": job.workload.has_experts,
        "openblas": bool(options.openblas),
        "onednn": not job.workload.has_bf16_weights,
        "compiled": options.compiles,
    }
    for extra in filter(extras.__getitem__, extras):
        best = attempt(f"{best}+{extra}")
    return best


def log_share_of_peak(job: Job, speed: float) -> None:
    plan = job.plan()
    rate, peak = speed * useful_flops_per_token(job, plan, untimed=1) / 1e9, kernel_rate("peak")
    log(f"  Proa: {rate:.0f} GFLOP/s, {rate / peak:.0%} of the float32 peak of {peak:.0f}")
    log(f"  Proa: {plan['peak_memory'] / GIB:.2f} GiB planned")


def training_rows(name: str, options: Options) -> Iterator[Row]:
    workload = WORKLOADS[name]
    title = workload.title or f"`{name}`"
    setup = options.setup or fastest_setup(workload.stand_in or name, options)
    job = Job(name, options.work, options.gsm8k)
    job.openblas_python = options.openblas
    timers: dict[str, Timer] = {"Proa": partial(figures_of, job.proa)}
    timers[f"PyTorch {setup}"] = partial(figures_of, job.torch, setup)
    for key in FASTER.get(name, []) + COSTLIER.get(name, []):
        timers[f"Proa {key}"] = partial(figures_of, job.proa, key)
    if options.paddle:
        timers["PaddleFormers"] = partial(figures_of, job.paddle, options.paddle)
    runs = Comparison(timers, options.rounds)
    runs.require_agreement("first loss", 1e-2 if HAS_BF16 else 1e-4)

    speed = runs.row(title, SPEED)
    # The count of operations knows only softmax attention.
    if speed.ours and workload.stage == "SFT" and workload.shape != "qwen3.5-sixth":
        log_share_of_peak(job, speed.ours)
    yield speed
    for key in FASTER.get(name, []):
        yield runs.row(f"{title}, `{key}`", SPEED, ours=f"Proa {key}")
    for key in COSTLIER.get(name, []):
        yield runs.row(f"{title}, `{key}`", SPEED, ours=f"Proa {key}", peers=["Proa"])
    if name in FASTER:
        # Memory hardly varies between runs, so the lean set-up runs once.
        lean = setup.replace("batch", "rows").replace("+tuned", "")
        runs.add({f"PyTorch {lean}": partial(figures_of, job.torch, lean)}, rounds=1)
        yield runs.row(f"{title}, peak memory", "GiB")
