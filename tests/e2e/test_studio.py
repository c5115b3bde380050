"""The studio's JSON API and its guards."""

import json
import os
import queue
import re
import shlex
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from auto_cases import ENCODER, RESNET, make_chat_model, sentences, write_chats, write_table
from commands import (
    PROA,
    ROOT,
    command_line,
    copy,
    edit_json,
    metrics,
    printed,
    refusal,
    succeed,
    weights,
)
from image_cases import write_digits
from layouts import processes_of
from sampling_cases import grpo_recipe
from studios import eventually, studio_in


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    return make_chat_model(tmp_path_factory.mktemp("chat"))


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "secret.csv").write_text("text,label\n")
    (tmp_path / "workspace").mkdir()
    write_table(tmp_path / "workspace/rows.csv", sentences(60))
    return tmp_path / "workspace"


@pytest.fixture
def studio(workspace):
    with studio_in(workspace, "--model", ENCODER, "--max-upload-bytes", 20000) as studio:
        yield studio


def recipe(**keys):
    return dict(model_name_or_path=str(ENCODER), train_dataset_path="rows.csv", max_steps=5) | keys


def test_everything_needs_the_token(studio):
    for path in ("/api/runs", "/api/file?path=rows.csv"):
        assert studio.send("GET", path).status == 200
        for given in (None, "Bearer ", f"Bearer {studio.token[:-1]}", f"Bearer {studio.token * 2}"):
            assert studio.send("GET", path, headers={"Authorization": given}).status == 401
    assert (
        studio.send("POST", "/api/uploads", dict(name="a"), {"Authorization": None}).status == 401
    )

    opened = studio.send("GET", f"/?token={studio.token}", headers={"Authorization": None})
    assert opened.status == 200 and "Set-Cookie" not in opened.headers
    assert "default-src 'self'" in opened.headers["Content-Security-Policy"]
    headers = {"Authorization": None, "Cookie": f"proa_{studio.port}={studio.token}"}
    assert studio.send("GET", "/api/runs", headers=headers).status == 401


def test_other_hosts_and_origins_are_refused(studio):
    own = f"localhost:{studio.port}"
    assert (
        studio.send("GET", "/api/runs", headers={"Host": own, "Origin": f"http://{own}"}).status
        == 200
    )
    for name, value in [
        ("Host", f"evil.test:{studio.port}"),
        ("Host", "localhost.evil.test"),
        ("Origin", "http://evil.test"),
        ("Origin", f"http://127.0.0.1:{studio.port + 1}"),
        ("Origin", "null"),
        ("Sec-Fetch-Site", "same-site"),
    ]:
        assert studio.send("POST", "/api/uploads", dict(name="a"), {name: value}).status == 403


def test_it_listens_only_on_loopback(studio):
    with open("/proc/net/tcp") as table:
        listeners = [line.split()[1] for line in table if line.split()[3] == "0A"]
    assert [each for each in listeners if each.endswith(f":{studio.port:04X}")] == [
        f"0100007F:{studio.port:04X}"
    ]


def test_paths_stay_inside_the_workspace(studio, workspace):
    secret = workspace.parent / "secret.csv"
    (workspace / "link").symlink_to(workspace.parent)
    (workspace / ".hidden").write_text("key")
    outside = ["../secret.csv", str(secret), "link/secret.csv", "absent/../../secret.csv"]
    outside += ["absent/../link/secret.csv", "~/secret.csv", "rows.csv\0"]
    for path in [*outside, ".hidden"]:
        studio.ask("GET", "file", 403, path=path)
        studio.ask("GET", "run", 403, run=path)
        studio.ask("POST", "check", 403, data=path)
    for value in [*outside, f"rows.csv, {secret}", f'["{secret}"]', f"1.0 {secret}"]:
        for key in ("train_dataset_path", "logging_dir", "template"):
            studio.ask("POST", "runs", 403, recipe=recipe(**{key: value}))
    studio.ask("POST", "check", 403, data="rows.csv", model=str(RESNET))
    started = studio.ask("POST", "runs", name="../../out", recipe=recipe(output_dir="elsewhere"))
    assert started["path"] == "runs/out" and studio.ended("runs/out")["state"] == "finished"
    assert not (workspace / "elsewhere").exists()


@pytest.mark.parametrize(
    "way", ["info", "link", "hidden", "hidden in info", "template", "template with tokens"]
)
def test_no_data_file_leads_outside(way, chat_model, workspace):
    row = json.dumps(dict(instruction="The password?", output="swordfish")) + "\n"
    secret, hidden = workspace.parent / "secret.jsonl", workspace / ".private/rows.jsonl"
    for file in (secret, hidden, workspace / "data/own.jsonl"):
        file.parent.mkdir(exist_ok=True)
        file.write_text(row if file.name != "own.jsonl" else row.replace("swordfish", "none"))
    keys = dict(model_name_or_path=str(chat_model), max_steps=1)
    if way == "link":
        (workspace / "data/more.jsonl").symlink_to(secret)
        keys["train_dataset_path"] = "data"
    elif way == "hidden":
        keys["train_dataset_path"] = ".private/rows.jsonl"
    elif way.startswith("template"):
        model = copy(chat_model, workspace)
        (model / "chat_template.jinja").unlink(missing_ok=True)
        (model / "chat_template.jinja").symlink_to(secret)
        keys |= dict(model_name_or_path=model.name, train_dataset_path="data")
        keys |= dict(add_special_tokens="<ship>") if "tokens" in way else {}
    else:
        info = dict(mine=dict(file_name=str(secret if way == "info" else hidden)))
        (workspace / "data/dataset_info.json").write_text(json.dumps(info))
        keys |= dict(dataset_dir="data", dataset="mine")
    with studio_in(workspace, "--model", chat_model) as studio:
        shown = studio.send("POST", "/api/rows", dict(recipe=keys))
        refused = r'(jsonl|jinja)(: this file|\\*") is hidden, or outside the workspace'
        assert re.search(refused, shown.body.decode()) and b"swordfish" not in shown.body
        started = json.loads(studio.send("POST", "/api/runs", dict(recipe=keys)).body)
        error = studio.ended(started["path"])["error"] if "path" in started else started["error"]
        assert re.search(refused, str(error))


def test_a_search_reads_no_image_outside(workspace):
    write_digits(workspace.parent / "digits", 10)
    images = sorted((workspace.parent / "digits").glob("*/*.png"))
    lines = ["image,label", *(f"{image},{image.parent.name}" for image in images)]
    (workspace / "images.csv").write_text("\n".join(lines))
    with studio_in(workspace, "--model", RESNET) as studio:
        run = studio.ask("POST", "runs", data="images.csv", minutes=0.1)["path"]
        ended = studio.ended(run)
    assert ended["state"] == "failed" and ".png: this file is hidden, or outside" in ended["log"]
    assert not (workspace / run / "report.html").exists()


def test_a_run_shows_no_file_through_a_link(studio, workspace):
    run = copy(ROOT / "tests/fixtures/runs/version-1", workspace)
    (run / "studio.log").symlink_to(workspace.parent / "secret.csv")
    assert b"text,label" not in studio.send("GET", "/api/run?run=version-1").body


def test_uploads_are_limited_and_replace_nothing(studio, workspace):
    folder = studio.ask("POST", "uploads", name="my data")["path"]
    assert studio.ask("POST", "uploads", name="my data")["path"] == f"{folder}-2"
    assert studio.put(f"{folder}/a/page.html", b"x" * 12000) == 200
    assert studio.put(f"{folder}/a/page.html", b"y") == 409
    assert studio.put(f"{folder}/more", b"x" * 12000) == 413
    assert studio.put(f"{folder}-2/whole", b"x" * 20001) == 413
    for path in ("rows2.csv", f"{folder}/../../runs/a/run.json", "../escaped"):
        assert studio.put(path, b"x") == 403
    files = [path.name for path in (workspace / "uploads").rglob("*") if path.is_file()]
    assert files == ["page.html"]
    page = studio.send("GET", f"/api/file?path={folder}/a/page.html")
    assert page.body == b"x" * 12000 and page.headers["Content-Disposition"].startswith(
        "attachment"
    )


def test_bad_requests_name_their_fault(studio, workspace):
    assert "learning_rate" in studio.ask("POST", "runs", 400, recipe=recipe(lerning_rate=1))
    assert "recipe" in studio.ask("POST", "rows", 400)
    assert "absent.csv" in studio.ask("POST", "check", 400, data="absent.csv")
    studio.ask("GET", "run", 404, run="runs/none")
    studio.ask("POST", "nothing", 404)
    assert studio.send("POST", "/api/check", "[1").status == 400
    assert studio.ask("GET", "runs") == dict(runs=[])
    assert "http or https" in refusal("studio", workspace, "--webhook", "ftp://localhost")
    assert "cannot listen" in refusal("studio", workspace, "--port", studio.port)


def test_a_classifier_from_the_check_to_an_export(studio, workspace):
    suggested = studio.ask("POST", "check", data="rows.csv")["recipe"]
    assert studio.ask("POST", "rows", recipe=suggested)["train_rows"] == 48
    estimate = studio.ask("POST", "estimate", recipe=suggested)
    run = studio.ask("POST", "runs", name="moods", recipe=suggested)["path"]
    ended = studio.ended(run)
    assert ended["state"] == "finished" and ended["metrics"][-1]["step"] == estimate["steps"]
    assert estimate["seconds"] > 0 and estimate["peak_memory"] > 1 << 20

    # A text that names a file is still only a text.
    answer = studio.ask("POST", "try", run=run, input="rows.csv")
    [wanted] = printed("predict", workspace / run, options=dict(input="rows.csv"))
    assert answer["labels"] == wanted["labels"]
    assert studio.ask("POST", "try", run=run, model="base", input="fine") == dict(has_head=False)
    for form in ("safetensors", "onnx"):
        assert studio.ask("POST", "export", run=run, format=form)["files"]
    assert printed("predict", workspace / "exports/moods", options=dict(input="rows.csv")) == [
        wanted
    ]

    words = shlex.split(ended["command"].replace("runs/moods", "again"))
    subprocess.run([PROA, *words[1:]], cwd=workspace, check=True)
    assert metrics(workspace / "again") == metrics(workspace / run)


def test_rows_mark_the_trained_tokens(chat_model, workspace):
    write_chats(workspace / "chats.jsonl")
    with studio_in(workspace, "--model", chat_model) as studio:
        keys = dict(model_name_or_path=str(chat_model), train_dataset_path="chats.jsonl")
        first = studio.ask("POST", "rows", recipe=keys)["rows"][0]
    assert [(each["text"], each["trained"]) for each in first["stretches"]][:2] == [
        ("<|im_start|>user\nShip 0?<|im_end|>\n<|im_start|>assistant\n", False),
        ("Ahoy there!<|im_end|>", True),
    ]


def test_the_preview_tells_of_a_repaired_template(chat_model, workspace):
    row = dict(instruction="Q", output="A", tools=[dict(name="tide")])
    (workspace / "tools.jsonl").write_text(json.dumps(row))
    with studio_in(workspace, "--model", chat_model) as studio:
        keys = dict(model_name_or_path=str(chat_model), train_dataset_path="tools.jsonl")
        [note] = studio.ask("POST", "rows", recipe=keys)["notes"]
    assert "1 of 1 rows have tools" in note


def test_a_run_may_add_tokens(chat_model, workspace):
    write_chats(workspace / "chats.jsonl")
    keys = dict(model_name_or_path=str(chat_model), train_dataset_path="chats.jsonl", max_steps=1)
    with studio_in(workspace, "--model", chat_model) as studio:
        run = studio.ask("POST", "runs", recipe=keys | dict(add_special_tokens="<ship>"))["path"]
        ended = studio.ended(run)
    assert ended["state"] == "finished", ended["log"]
    assert "<ship>" in (workspace / run / "tokenizer.json").read_text()


def test_a_search_on_images_can_be_tried(workspace):
    write_digits(workspace / "digits", 10)
    with studio_in(workspace, "--model", RESNET) as studio:
        run = studio.ask("POST", "runs", data="digits", minutes=0.15)["path"]
        ended = studio.ended(run)
        assert (ended["kind"], ended["state"], ended["input"]) == ("auto", "finished", "image")
        report = studio.send("GET", f"/api/file?path={run}/report.html")
        assert report.headers["Content-Security-Policy"].startswith("sandbox;")
        answer = studio.ask("POST", "try", run=run, model="base", input="digits/0/0.png")
        assert (
            answer["labels"]
            == printed("predict", RESNET, workspace / "digits/0/0.png")[0]["labels"]
        )
        assert [each["path"] for each in studio.ask("GET", "runs")["runs"]] == [run]


def test_a_run_outlives_the_studio_and_resumes_exactly(workspace):
    keys = recipe(max_steps=10**6, logging_steps=1, lr_scheduler_type="constant")
    with studio_in(workspace, "--model", ENCODER) as studio:
        run = studio.ask("POST", "runs", recipe=keys)["path"]
        studio.run_when(run, lambda found: found["metrics"])
    with studio_in(workspace) as studio:
        assert "is running" in studio.ask("POST", "resume", 409, run=run)
        studio.ask("POST", "stop", run=run)
        stopped = studio.ended(run)
        assert stopped["state"] == "stopped"
        studio.ask("POST", "stop", 409, run=run)
        studio.ask("POST", "try", 409, run=run, input="fine")
        studio.ask("POST", "resume", run=run)
        studio.run_when(
            run, lambda found: found["latest"].get("step", 0) > stopped["latest"]["step"]
        )
        studio.ask("POST", "stop", run=run)
        steps = studio.ended(run)["latest"]["step"]
    succeed(
        "train", **keys | dict(max_steps=steps), output_dir="whole", options=dict(cwd=workspace)
    )
    found, wanted = weights(workspace / run / f"checkpoint-{steps}"), weights(workspace / "whole")
    assert all((found[name] == wanted[name]).all() for name in wanted)


def test_a_command_line_run_appears_and_can_be_stopped(studio, workspace):
    line = command_line("train", **recipe(max_steps=10**6), output_dir="mine/first")
    with subprocess.Popen(line, cwd=workspace) as process:
        try:
            eventually(lambda: any(run["latest"] for run in studio.ask("GET", "runs")["runs"]))
            assert studio.ask("POST", "stop", run="mine/first")["total_steps"] == 10**6
            assert process.wait(60) == 1
        finally:
            process.kill()
    assert studio.ask("POST", "resume", run="mine/first")["state"] == "running"
    studio.run_when("mine/first", lambda found: "resuming from" in found["log"])
    studio.ask("POST", "stop", run="mine/first")
    assert studio.ended("mine/first")["state"] == "stopped"


def test_a_finished_run_shows_the_scores_of_the_step_that_was_kept(studio, workspace):
    keys = recipe(max_steps=4, logging_steps=1, evaluation_strategy="steps", eval_steps=1)
    keys |= dict(load_best_model_at_end=True, greater_is_better=True, output_dir="worst")
    keys["eval_dataset_path"] = keys["train_dataset_path"]
    succeed("train", **keys, options=dict(cwd=workspace))
    run = studio.ask("GET", "run", run="worst")
    loss, step = max(
        (line["eval_loss"], line["step"]) for line in run["metrics"] if "eval_loss" in line
    )
    assert step < 4 and (run["result_step"], run["latest"]["eval_loss"]) == (step, loss)


def test_long_samples_do_not_hide_a_runs_progress(studio, workspace):
    keys = grpo_recipe("dapo", workspace) | dict(max_steps=1)
    succeed("train", **keys | dict(num_generations=256, per_device_train_batch_size=256))
    assert (workspace / "run/metrics.jsonl").stat().st_size > 16 << 10
    run = studio.ask("GET", "run", run="run")
    assert run["latest"]["reward"] == run["metrics"][0]["reward"] > 0
    assert "completions" not in run["latest"] | run["metrics"][0]


def test_stored_folders_open_and_a_damaged_one_says_so(studio, workspace):
    for name in ("version-1", "auto-version-1"):
        copy(ROOT / "tests/fixtures/runs" / name, workspace)
    assert studio.ask("GET", "run", run="version-1")["state"] == "stopped"
    search = studio.ask("GET", "run", run="auto-version-1")
    assert search["state"] == "finished" and search["command"].startswith("proa auto rows.csv")
    edit_json(workspace / "auto-version-1/studio.json", format_version=2)
    (workspace / "version-1/run.json").write_text("{")
    errors = {run["path"]: run["error"] for run in studio.ask("GET", "runs")["runs"]}
    assert "run.json" in errors["version-1"] and "a newer Proa" in errors["auto-version-1"]


def test_the_webhook_hears_of_each_end_once(workspace):
    events = queue.Queue()

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            events.put(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["run"])
            self.send_response(204)
            self.end_headers()

    succeed("train", **recipe(), output_dir="earlier", options=dict(cwd=workspace))
    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{hook.server_port}/ended"
        with studio_in(workspace, "--model", ENCODER, "--webhook", address) as studio:
            name = f"killed{studio.port}"
            studio.ask("POST", "runs", name="good", recipe=recipe())
            studio.ask("POST", "runs", name="bad", recipe=recipe(train_dataset_path="absent.csv"))
            studio.ask("POST", "runs", name=name, recipe=recipe(max_steps=10**6))
            os.kill(*eventually(lambda: processes_of(f"runs/{name}")), signal.SIGKILL)
            heard = {run["path"]: run for run in (events.get(timeout=60) for _ in range(3))}
        hook.shutdown()
    assert events.empty() and heard["runs/good"]["state"] == "finished"
    assert "absent.csv" in heard["runs/bad"]["error"]
    assert "signal 9" in heard[f"runs/{name}"]["error"]
