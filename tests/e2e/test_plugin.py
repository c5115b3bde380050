"""The example plugin, built outside the tree, and a faulty one that is made from it."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from commands import PROA, ROOT, copy, parse_lines, printed, refusal, run, succeed, write_rows
from model_cases import FIXTURES, check_result, check_run, recipe
from test_generation import REPLIES, memorize, small_model

LLAMA = FIXTURES / "llama"
EVAL = dict(model_name_or_path=LLAMA, eval_dataset_path=LLAMA / "rows.jsonl")


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """Both see only the installed header."""
    folder = tmp_path_factory.mktemp("plugins")
    prefix, faulty = folder / "prefix", folder / "libfaulty.so"
    example = copy(ROOT / "examples/plugin", folder)
    source = ROOT / "tests/e2e/faulty_plugin.c"
    for command in (
        ["cmake", "--install", Path(PROA).parent, "--prefix", prefix],
        ["make", "-BC", example, f"PREFIX={prefix}", "CFLAGS=-O1 -Wall -Wextra -Wpedantic -Werror"],
        ["cc", "-shared", "-fPIC", f"-I{prefix}/include", source, "-ldl", "-o", faulty],
    ):
        subprocess.run(command, check=True)
    return example / "libtoy.so", faulty


@pytest.fixture(autouse=True)
def toy(libraries, monkeypatch, tmp_path):
    monkeypatch.setenv("PROA_PLUGINS", str(libraries[0]))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def use_fault(toy, libraries, monkeypatch):
    monkeypatch.setenv("TOY", str(libraries[0]))
    monkeypatch.setenv("PROA_PLUGINS", str(libraries[1]))
    return lambda fault: monkeypatch.setenv("FAULT", fault)


def listed():
    return {line["device"]: line for line in printed("devices")}


def fallbacks(log, where):
    return re.findall(rf"has no kernel for (\w+), which runs {where}", log)


def test_its_devices_are_listed_and_named():
    assert listed()["toy:1"]["description"] == "The second toy"
    assert "the last is toy:1" in refusal("eval", **EVAL, device="toy:2")
    assert "chose toy" not in succeed("eval", **EVAL).stderr  # It claims to be no accelerator.


@pytest.mark.parametrize("name", ["llama", "qwen3_moe", "gpt2"])
@pytest.mark.parametrize("tuning", ["full", "lora"])
def test_it_trains_as_transformers_does(name, tuning, tmp_path):
    log = check_run(FIXTURES / name, f"{tuning}_adamw", tmp_path / "run", device="toy:1").stderr
    assert "on toy:1 (The second toy)" in log
    decomposed, on_host = fallbacks(log, "as simpler ops"), fallbacks(log, "on the host")
    assert {"norm", "norm_grad", "adamw"} <= set(decomposed)
    assert {"attention", "attention_grad", "log_prob_grad"} <= set(on_host)
    assert not {"matmul", "sqrt", "copy", "fused"} & {*decomposed, *on_host}
    assert len(on_host) == len(set(on_host))


def test_it_generates_what_a_model_has_learnt(tmp_path):
    model = memorize(small_model(tmp_path), device="cpu")
    for prompt, reply in REPLIES.items():
        result = succeed("generate", model, "--prompt", prompt, "--device", "toy")
        assert result.stdout == reply + "\n"
        assert "scatter" in fallbacks(result.stderr, "on the host")


def test_it_passes_the_full_check():
    [report] = printed("devices", "--check", "toy")
    assert report["checks"] > 50 and report["failures"] == []
    assert "rope" in report["decomposed"] and "top_k" in report["on_host"]


def test_a_plugin_needs_no_kernels(use_fault, tmp_path):
    use_fault("no_kernels")
    log = check_run(LLAMA, "full_adamw", tmp_path / "run", device="faulty").stderr
    assert "matmul" in fallbacks(log, "on the host")


def test_the_forms_that_are_offered_are_those_of_the_guide(use_fault, tmp_path):
    use_fault("talkative")
    log = succeed("devices", "--check", "faulty").stderr
    keys = recipe(LLAMA, "lora_adamw", tmp_path / "run") | dict(lora_path="", lora_dropout=0.1)
    log += succeed("train", **keys, device="faulty", bf16=True, recompute=True).stderr
    documented = {}
    guide = (ROOT / "docs/plugins.md").read_text().split("## Op forms")[1]
    for ops, attributes in re.findall(r"^\| (`[^|]*)\|[^|]*\|([^|]*)\|", guide, re.MULTILINE):
        names = {*re.findall(r"`(\w+)`", attributes)}
        documented |= dict.fromkeys(re.findall(r"`(\w+)`", ops), names)
    offered = [line.split() for line in set(re.findall("^offered: (.*)", log, re.MULTILINE))]
    assert {op for op, *_ in offered} == documented.keys()
    for op, *attributes in offered:
        assert set(attributes) <= documented[op], op


@pytest.mark.parametrize(
    "fault, reason",
    [
        ("version", "built for version 2 of the plugin interface, but Proa has version 1"),
        ("no_table", "has no plugin of version 1"),
        ("short_table", "leaves out a function"),
        ("null_function", "leaves out a function"),
        ("taken_name", "is named cuda, which is taken"),
        ("bad_name", 'is named "My:chip"'),
        ("no_device", "has no device"),
        ("no_driver", "cannot list the devices: the plugin failed (as the test asked)"),
    ],
)
def test_an_unusable_plugin_is_listed_with_the_reason(use_fault, fault, reason):
    use_fault(fault)
    assert reason in listed()["faulty"]["reason"]
    assert reason in refusal("eval", **EVAL, device="faulty")


def test_files_that_are_not_plugins_leave_the_others_usable(libraries, monkeypatch, tmp_path):
    missing, text = tmp_path / "libgone.so", write_rows(tmp_path / "notes.so", [{}])
    monkeypatch.setenv("PROA_PLUGINS", f"{missing}:{text}::{libraries[0]}")
    devices = listed()
    assert f"cannot load {missing}" in devices["gone"]["reason"]
    assert f"cannot load {text}" in devices["notes"]["reason"]
    assert devices["toy:0"]["available"]
    assert "warning: passing over gone" in succeed("eval", **EVAL).stderr


def test_auto_checks_an_accelerator_once_for_each_build(use_fault, libraries):
    first, second = (succeed("eval", **EVAL).stderr for _ in range(2))
    assert "checking faulty:0" in first and "checking faulty:0" not in second
    assert "auto chose faulty:0" in first and "auto chose faulty:0" in second
    os.utime(libraries[1], (1, 1))
    assert "checking faulty:0" in succeed("eval", **EVAL).stderr


def test_auto_passes_over_wrong_results_every_time(use_fault, tmp_path):
    use_fault("wrong_results")
    for attempt in ("first", "second"):
        log = check_run(LLAMA, "lora_sgd", tmp_path / attempt).stderr
        assert "warning: passing over faulty:0: it fails the check of" in log
        assert "auto chose faulty" not in log


def test_the_full_check_fails_on_wrong_results(use_fault):
    use_fault("wrong_results")
    result = run("devices", "--check", "faulty", "--json")
    assert result.returncode == 1
    assert result.stderr.endswith("error: faulty:0 differs from the CPU; do not use it\n")
    failed = {failure.split()[0] for failure in parse_lines(result.stdout)[0]["failures"]}
    assert {"subtract", "training"} <= failed and "add" not in failed


@pytest.mark.parametrize(
    "fault, status, message",
    [("bad_data", 2, "the data is bad (as the test asked)"), ("in_place", 1, "over input 9")],
)
def test_a_kernels_fault_stops_the_command(use_fault, fault, status, message):
    use_fault(fault)
    result = run("eval", **EVAL, device="faulty")
    assert result.returncode == status and message in result.stderr


@pytest.mark.parametrize(
    "fault, cause",
    [("lost", "the device was lost"), ("out_of_memory", "the device is out of memory")],
)
def test_a_run_resumes_after_its_device_fails(use_fault, fault, cause, monkeypatch, tmp_path):
    output = tmp_path / "run"
    keys = recipe(LLAMA, "full_adamw", output) | dict(device="faulty", save_steps=2)
    keys["async_save"] = "false"  # The fault waits for the checkpoint, which must not lag behind.
    use_fault(fault)
    monkeypatch.setenv("FAULT_AFTER", str(output / "checkpoint-2"))
    result = run("train", **keys)
    assert result.returncode == 1
    message = result.stderr.splitlines()[-1]
    assert message.startswith("error: faulty:0: cannot ")
    assert f"{cause} (as the test asked)" in message
    assert message.endswith(f"the same command resumes from {output / 'checkpoint-2'}")

    use_fault("none")
    assert f"resuming from {output / 'checkpoint-2'}" in succeed("train", **keys).stderr
    check_result(LLAMA, "full_adamw", output)
