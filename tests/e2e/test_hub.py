"""Models named by id, against a mock Hub."""

import hashlib
import json
import os
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import model_file_cases
import numpy as np
import pytest
from mock_hub import MockHub, etag_of
from text_task_cases import FIXTURES

PROA = os.path.abspath(os.environ.get("PROA", "build/proa"))
TINY = Path(__file__).parents[2] / "examples/demo/tiny"
WEIGHTS = "model.safetensors"


def safetensors(shapes):
    header, data = {}, b""
    for name, shape in shapes.items():
        values = np.random.default_rng(len(data)).normal(size=shape).astype("<f4").tobytes()
        offsets = [len(data), len(data) + len(values)]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += values
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + data


LAYER = "model.layers.0"
SHAPES = {
    "model.embed_tokens.weight": [258, 32],
    "model.norm.weight": [32],
    f"{LAYER}.input_layernorm.weight": [32],
    f"{LAYER}.post_attention_layernorm.weight": [32],
    **{f"{LAYER}.self_attn.{x}_proj.weight": [32, 32] for x in "qkvo"},
    **{f"{LAYER}.mlp.{x}_proj.weight": [32, 32] for x in ("gate", "up", "down")},
}


@pytest.fixture
def hub():
    files = {file.name: file.read_bytes() for file in TINY.iterdir()}
    config = json.loads(files["config.json"])
    config.update(hidden_size=32, intermediate_size=32, num_hidden_layers=1)
    files["config.json"] = json.dumps(config).encode()
    files[WEIGHTS] = safetensors(SHAPES)
    server = MockHub()
    server.repos["org/tiny"] = files
    yield server
    server.stop()


@pytest.fixture
def generate(hub, tmp_path):
    """Runs a command that needs the whole model, with none of the user's Hub or proxy settings."""

    def run(model="org/tiny", status=0, command=None, **variables):
        command = command or ["generate", model, "--prompt", "hi", "--max-new-tokens", "1"]
        env = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url()} | variables
        result = subprocess.run(
            [PROA, *command], env=env, cwd=tmp_path, input="", capture_output=True, text=True
        )
        assert result.returncode == status, result.stderr
        return result.stderr

    return run


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache/huggingface/hub/models--org--tiny"


def snapshot(cache, commit="a" * 40):
    return {file.name: file.read_bytes() for file in (cache / "snapshots" / commit).iterdir()}


def blob_name(data):
    return hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("case", ["bert-embedder", "bert-tagger"])
def test_fetches_an_encoders_own_files(case, hub, generate, cache):
    folder = FIXTURES / case
    paths = [path for path in folder.rglob("*.*") if path.stem not in ("expected", "trained")]
    hub.repos["org/tiny"] = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    generate(command=["predict", "org/tiny", "no", "--device", "cpu"])
    for name, data in hub.repos["org/tiny"].items():
        assert (cache / "snapshots" / hub.commit / name).read_bytes() == data


def test_fills_the_standard_cache_once(hub, generate, cache):
    generate()
    files = hub.repos["org/tiny"]
    assert snapshot(cache) == files
    assert (cache / "refs/main").read_text() == hub.commit
    link = cache / "snapshots" / hub.commit / WEIGHTS
    assert os.readlink(link) == f"../../blobs/{blob_name(files[WEIGHTS])}"
    assert (cache / ".no_exist" / hub.commit / "generation_config.json").exists()

    hub.requests.clear()
    generate()
    assert {(r.method, r.file) for r in hub.requests} == {("HEAD", "config.json")}


def test_a_tokenizer_comes_without_weights_and_is_completed_later(hub, generate, cache):
    generate(command=["tokenize", "org/tiny"])
    assert WEIGHTS not in snapshot(cache)
    assert "HF_HUB_OFFLINE" in generate(status=1, HF_HUB_OFFLINE="1")
    hub.requests.clear()
    generate()
    assert [r.file for r in hub.downloads()] == [WEIGHTS]


def test_a_new_commit_reuses_unchanged_blobs(hub, generate, cache):
    generate()
    hub.commit = "b" * 40
    hub.repos["org/tiny"]["config.json"] += b"\n"
    hub.requests.clear()
    generate()
    assert [r.file for r in hub.downloads()] == ["config.json"]
    assert (cache / "refs/main").read_text() == hub.commit
    assert snapshot(cache, hub.commit) == hub.repos["org/tiny"]


def test_revisions(hub, generate, cache):
    generate("org/tiny@refs/pr/1")
    assert (cache / "refs/refs/pr/1").read_text() == hub.commit
    generate(f"org/tiny@{hub.commit}", HF_HUB_OFFLINE="1")
    assert "no such revision" in generate("org/tiny@v9", status=2)


@pytest.mark.parametrize(
    "variable, below",
    [("HF_HOME", "hub"), ("HF_HUB_CACHE", ""), ("XDG_CACHE_HOME", "huggingface/hub")],
)
def test_variables_move_the_cache(generate, tmp_path, variable, below):
    generate(**{variable: str(tmp_path / "moved")})
    assert (tmp_path / "moved" / below / "models--org--tiny/refs/main").exists()


def test_shards(hub, generate, cache):
    files = hub.repos["org/tiny"]
    del files[WEIGHTS]
    index = {name: f"part {i % 2}.safetensors" for i, name in enumerate(SHAPES)}
    for shard in set(index.values()):
        files[shard] = safetensors({n: s for n, s in SHAPES.items() if index[n] == shard})
    files[f"{WEIGHTS}.index.json"] = json.dumps({"weight_map": index}).encode()
    generate()
    assert snapshot(cache) == files


def test_an_adapter_brings_its_base(hub, generate, cache):
    layer = f"base_model.model.{LAYER}.self_attn.q_proj"
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "target_modules": ["q_proj"]}
    config["base_model_name_or_path"] = "org/tiny"
    hub.repos["org/lora"] = {
        "adapter_config.json": json.dumps(config).encode(),
        "adapter_model.safetensors": safetensors(
            {f"{layer}.lora_A.weight": [2, 32], f"{layer}.lora_B.weight": [32, 2]}
        ),
    }
    generate("org/lora")
    assert snapshot(cache.with_name("models--org--lora")) == hub.repos["org/lora"]
    assert snapshot(cache) == hub.repos["org/tiny"]


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(hub, generate, tmp_path, source):
    (tmp_path / "token").write_text("hf_file\n")
    generate(HF_HOME=str(tmp_path), HF_TOKEN="hf_variable" if source == "variable" else "")
    assert {(r.server, r.token) for r in hub.requests} == {
        ("redirect", f"Bearer hf_{source}"),
        ("hub", f"Bearer hf_{source}"),
        ("store", None),
    }


@pytest.mark.parametrize(
    "faults, starts",
    [
        (["busy", "cut", "cut"], [None, None, 1000, 2000]),
        (["cut"] * 6, [None, 1000, 2000, 3000, 4000, 5000, 6000]),
        (["cut", "ignore range"], [None, 1000]),
        (["too long"], [None, None]),
        (["flipped"], [None, None]),
    ],
)
def test_retries_and_resumes(hub, generate, cache, faults, starts):
    hub.faults[WEIGHTS] = faults
    generate()
    assert snapshot(cache) == hub.repos["org/tiny"]
    ranges = [r.range for r in hub.downloads() if r.file == WEIGHTS]
    assert ranges == [start and f"bytes={start}-" for start in starts]


def test_a_gguf_file_is_named_within_its_repository(hub, generate):
    file = (Path(__file__).parents[1] / "fixtures/formats/blocks.gguf").read_bytes()
    hub.repos["org/tiny"]["small/tiny.Q4.gguf"] = file
    command = ["export", "org/tiny/small/tiny.Q4.gguf"]
    generate(command=[*command, "export_path=first"])
    assert [request.file for request in hub.downloads()] == ["small/tiny.Q4.gguf"]
    generate(command=[*command, "export_path=second"], HF_HUB_OFFLINE="1")
    assert "has no other.gguf" in generate("org/tiny/other.gguf", status=2)


def test_a_later_run_resumes_a_failed_download(hub, generate, cache):
    hub.faults[WEIGHTS] = ["cut"] + ["busy"] * 4
    assert "cannot reach the Hub" in generate(status=1)
    assert WEIGHTS not in snapshot(cache)
    generate()
    assert hub.downloads()[-1].range == "bytes=1000-"
    assert snapshot(cache) == hub.repos["org/tiny"]


@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
def test_a_download_with_another_hash_stays_out(hub, generate, cache, name):
    hub.faults[name] = ["flipped"] * 5
    assert f"{name} does not have the hash" in generate(status=1)
    assert not (cache / "blobs" / etag_of(name, hub.repos["org/tiny"][name])).exists()


def test_another_clients_partial_file_is_left_alone(hub, generate, cache):
    holed = cache / "blobs" / f"{blob_name(hub.repos['org/tiny'][WEIGHTS])}.incomplete"
    holed.parent.mkdir(parents=True)
    holed.write_bytes(bytes(9000))
    generate()
    assert snapshot(cache) == hub.repos["org/tiny"]
    assert holed.read_bytes() == bytes(9000)


@pytest.mark.parametrize("name", [WEIGHTS, "chat_template.jinja"])
def test_a_damaged_entry_is_fetched_again(hub, generate, cache, name):
    generate()
    entry = cache / "snapshots" / hub.commit / name
    before = entry.stat()
    entry.write_bytes(entry.read_bytes()[:-1] + b"!")
    os.utime(entry, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert f"the cached {name} is damaged" in generate(status=1, HF_HUB_OFFLINE="1")
    assert "fetched again" in generate()
    assert snapshot(cache) == hub.repos["org/tiny"]


def test_a_large_entry_that_was_edited_is_kept(hub, generate, cache):
    generate()
    entry = cache / "snapshots" / hub.commit / "tokenizer.json"
    edited = entry.read_bytes() + b" " * (2 << 20)
    entry.write_bytes(edited)
    assert "fetched again" in generate()
    assert [file.read_bytes() for file in cache.glob("blobs/*.changed-*")] == [edited]


def test_a_template_that_was_never_fetched_is_not_absent(hub, generate, cache):
    generate()
    (cache / "snapshots" / hub.commit / "chat_template.jinja").unlink()
    assert "chat_template.jinja was never asked for" in generate(status=1, HF_HUB_OFFLINE="1")


@pytest.mark.parametrize("is_bare", [False, True])
def test_a_model_without_a_template_works_offline(hub, generate, monkeypatch, is_bare):
    del hub.repos["org/tiny"]["chat_template.jinja"]
    if is_bare:
        resolve = hub._resolve
        bare = lambda status, headers: (status, {} if status == 404 else headers)  # noqa: E731
        monkeypatch.setattr(hub, "_resolve", lambda *asked: bare(*resolve(*asked)))
    generate(command=["tokenize", "org/tiny"])
    hub.requests.clear()
    generate(command=["tokenize", "org/tiny"], TRANSFORMERS_OFFLINE="1")
    assert hub.requests == []


def test_the_token_can_be_held_back(hub, generate):
    generate(HF_TOKEN="hf_secret", HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
    assert {r.token for r in hub.requests} == {None}


def test_fetches_what_other_tools_need_of_a_tokenizer(hub, generate, cache):
    more = {"tokenizer.model": b"pieces", "additional_chat_templates/tool_use.jinja": b"{{ 1 }}"}
    hub.repos["org/tiny"] |= more
    generate()
    assert {name: (cache / "snapshots" / hub.commit / name).read_bytes() for name in more} == more


def test_only_one_kind_of_weights_is_fetched(hub, generate, cache):
    hub.repos["org/tiny"]["pytorch_model.bin"] = b"never read"
    generate()
    assert not (cache / "snapshots" / hub.commit / "pytorch_model.bin").exists()


@pytest.mark.parametrize("kind", ["torch", "paddle/llama"])
def test_pickled_shards_are_fetched_if_there_are_no_safetensors(kind, hub, generate, tmp_path):
    folder = model_file_cases.FOLDER / kind
    files = [folder.parents[1] / "models/llama/config.json"] if kind == "torch" else []
    hub.repos["org/old"] = {file.name: file.read_bytes() for file in [*files, *folder.iterdir()]}
    (tmp_path / "rows.jsonl").write_text('{"input_ids": [1, 2], "labels": [1, 2]}\n')
    command = ["eval", "model_name_or_path=org/old", "eval_dataset_path=rows.jsonl"]
    generate(command=command)
    generate(command=command, HF_HUB_OFFLINE="1")


def test_an_unknown_type_is_refused_with_its_relatives_before_the_weights(hub, generate, cache):
    hub.repos["org/tiny"]["config.json"] = b'{"model_type": "Qwen2-Audio"}'
    message = generate(status=2)
    assert "qwen2_moe" in message and "llama" not in message
    assert not (cache / "snapshots" / hub.commit / WEIGHTS).exists()


def test_an_adapter_keeps_to_the_revision_of_its_base(hub, generate, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"input_ids": [1, 2], "labels": [1, 2]}\n')
    keys = ["train_dataset_path=rows.jsonl", "output_dir=lora", "max_steps=1", "device=cpu"]
    generate(command=["train", "model_name_or_path=org/tiny@main", *keys])
    config = json.loads((tmp_path / "lora/adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == ("org/tiny", "a" * 40)
    hub.commit = "b" * 40
    hub.repos["org/tiny"][WEIGHTS] = safetensors(dict(reversed(SHAPES.items())))
    generate("org/tiny")
    assert "warning" not in generate("lora", HF_HUB_OFFLINE="1")


def test_processes_share_one_download(hub, generate, cache):
    hub.faults[WEIGHTS] = ["busy"]  # Holds the first process while the others arrive.
    with ThreadPoolExecutor() as pool:
        list(pool.map(generate, ["org/tiny"] * 3))
    assert sorted(r.file for r in hub.downloads()) == sorted([*hub.repos["org/tiny"], WEIGHTS])
    assert snapshot(cache) == hub.repos["org/tiny"]


def test_the_cache_serves_when_the_hub_cannot(hub, generate):
    generate()
    hub.requests.clear()
    generate(HF_HUB_OFFLINE="true")
    assert hub.requests == []
    hub.status = 500
    assert "using the cached copy" in generate()
    hub.stop()
    assert "using the cached copy" in generate()


def test_refusals_give_a_remedy(hub, generate):
    assert "set HF_TOKEN" in generate("org/absent", status=2)
    del hub.repos["org/tiny"][WEIGHTS]
    assert f"has no {WEIGHTS}" in generate(status=2)
    hub.status, hub.headers = 403, {"X-Error-Code": "GatedRepo"}
    assert "accept its terms" in generate(status=2)


@pytest.mark.parametrize("name", ["./absent", "/absent", "a/b/c", "org/..", "org/tiny@../x"])
def test_a_mistyped_path_is_not_asked_for(hub, generate, name):
    assert "neither a folder nor" in generate(name, status=2)
    assert hub.requests == []


@pytest.mark.parametrize("header", ["X-Repo-Commit", "X-Linked-Etag"])
def test_a_header_cannot_leave_the_cache(hub, generate, tmp_path, header):
    hub.headers[header] = "../../../escaped"
    assert "lacks a valid" in generate(status=1)
    assert not list(tmp_path.rglob("escaped*"))


def test_an_index_cannot_leave_the_cache(hub, generate, tmp_path):
    files = hub.repos["org/tiny"]
    files["../../escaped"] = files.pop(WEIGHTS)
    files[f"{WEIGHTS}.index.json"] = b'{"weight_map": {"a": "../../escaped"}}'
    assert "expected a file beside the index" in generate(status=2)
    assert not list(tmp_path.rglob("escaped*"))


def test_a_recipe_can_move_the_cache(generate, tmp_path, cache):
    generate(command=["plan", "model_name_or_path=org/tiny", "cache_dir=moved"])
    assert (tmp_path / "moved/models--org--tiny/refs/main").exists() and not cache.exists()


@pytest.mark.parametrize("status", [401, 403])
def test_a_cached_model_serves_when_the_hub_refuses(status, hub, generate):
    generate()
    hub.status = status
    assert "using the cached copy" in generate()


def test_a_rate_limit_is_waited_out(hub, generate):
    hub.faults[WEIGHTS] = ["limited"]
    start = time.monotonic()
    generate()
    assert time.monotonic() - start >= 1


def test_the_older_variable_for_the_token(hub, generate):
    generate(HUGGING_FACE_HUB_TOKEN="old")
    assert {each.token for each in hub.requests if each.server != "store"} == {"Bearer old"}


GENERATE, PREDICT = ["generate", "org/tiny", "--prompt", "hi"], ["predict", "org/tiny", "hi"]
EXPORT = ["export", "org/tiny", "export_path=out"]
BERT = json.loads((FIXTURES / "bert-tagger/config.json").read_text())


@pytest.mark.parametrize(
    ("config", "command", "words"),
    [
        *[
            (dict(model_type="mamba"), each, ['"mamba"', "llama"])
            for each in (GENERATE, PREDICT, EXPORT, ["serve", "org/tiny"], ["eval", "org/tiny"])
        ],
        (dict(hidden_act="mish"), GENERATE, ["hidden_act"]),
        (BERT, GENERATE, ["a bert model", "proa predict"]),
        (BERT, ["chat", "org/tiny", "template=chatml"], ["a bert model", "proa predict"]),
        ({}, PREDICT, ["a llama model", "proa generate"]),
    ],
)
def test_a_config_is_checked_before_the_weights_come(config, command, words, hub, generate):
    files = hub.repos["org/tiny"]
    files["config.json"] = json.dumps(json.loads(files["config.json"]) | config).encode()
    message = generate(command=command, status=2)
    assert all(word in message for word in words), message
    assert WEIGHTS not in {request.file for request in hub.requests}
