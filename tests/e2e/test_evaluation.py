"""Generated replies and their scores: proa generate --input, proa eval, and metrics in training."""

import contextlib
import http.server
import json
import threading

import pytest
from auto_cases import exchange, write_table
from commands import (
    copy,
    edit_tensors,
    metrics,
    parse_lines,
    printed,
    read_json,
    refusal,
    run,
    succeed,
    weights,
    write_rows,
)
from tiny_chat import memorize, small_model

LEARNED = {"a": "So 12.", "b": "#### 7", "c": "天气很好"}
ASKED = [("a", "#### 12"), ("b", "8"), ("a", "So 12."), ("b", "$7.00")]
SHORT = dict(max_completion_length=16)


def chats(pairs):
    return [dict(messages=exchange(*pair)) for pair in pairs]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return memorize(small_model(tmp_path_factory.mktemp("model")), chats(LEARNED.items()))


@pytest.fixture
def asked(tmp_path):
    return write_rows(tmp_path / "asked.jsonl", chats(ASKED))


@pytest.fixture
def tuning(model, tmp_path):
    """The keys of a run that changes the model's reply to "b"."""
    rows = write_rows(tmp_path / "train.jsonl", chats([("a", "So 12."), ("b", "#### 8")]))
    keys = dict(model_name_or_path=model, train_dataset_path=rows, output_dir=tmp_path / "out")
    keys |= dict(eval_dataset_path=rows, learning_rate=0.01, max_steps=60, fine_tuning="full")
    return keys | SHORT


def evaluate(model, rows, *words, **keys):
    return printed("eval", *words, model_name_or_path=model, eval_dataset_path=rows, **SHORT | keys)


def predictions(file):
    return parse_lines(file.read_text())


def test_eval_scores_greedy_replies_and_writes_them(model, asked, tmp_path):
    file = tmp_path / "replies.jsonl"
    keys = dict(metrics="number,exact_match,regex", reward_pattern="^#", predictions_path=file)
    [found] = evaluate(model, asked, **keys)
    assert [found[f"eval_{name}"] for name in keys["metrics"].split(",")] == [0.75, 0.25, 0.5]
    assert found["eval_loss"] == evaluate(model, asked)[0]["eval_loss"]
    # SciPy's Wilson interval for 3 of 4.
    assert found["replies"]["metrics"]["number"] == pytest.approx(
        dict(mean=0.75, low=0.30064, high=0.95441, rows=4), abs=1e-5
    )
    assert found["replies"]["worst"][0]["place"] == f"{asked}:1"
    lines = predictions(file)
    assert [line["predict"] for line in lines] == [LEARNED[prompt] for prompt, _ in ASKED]
    assert [line["label"] for line in lines] == [reference for _, reference in ASKED]
    assert [line["scores"]["number"] for line in lines] == [1, 0, 1, 1]
    assert evaluate(model, asked, "--rows", **keys | dict(predictions_path="")) == lines

    assert "predictions_path" in refusal("eval", model, eval_dataset_path=asked, **keys)
    assert predictions(file) == lines


def test_a_reference_may_be_an_answer_and_some_scorers_need_none(model, tmp_path):
    turns = [dict(role="user", content="a")]
    for rows in (
        write_table(tmp_path / "a.csv", [("a", 12), ("b", 9)], ["question", "answer"]),
        write_rows(tmp_path / "b.jsonl", [dict(prompt=turns, answer=n) for n in (12, 12.5)]),
        write_rows(tmp_path / "c.jsonl", [dict(messages=turns, answer=n) for n in ("12", "1")]),
    ):
        assert evaluate(model, rows, metrics="number")[0]["eval_number"] == 0.5
    rows = write_rows(tmp_path / "d.jsonl", [dict(prompt="a"), dict(prompt="c")])
    [found] = evaluate(model, rows, metrics="regex,json_schema", reward_pattern="天气")
    assert (found["eval_regex"], found["eval_json_schema"]) == (0.5, 0)
    assert "eval_loss" not in found
    assert f"{rows}:1: the scorer bleu: the row has no reference" in refusal(
        "eval", model_name_or_path=model, eval_dataset_path=rows, metrics="bleu"
    )


def test_text_shows_intervals_cut_replies_and_the_worst(model, asked):
    keys = dict(eval_dataset_path=asked, metrics="number", max_completion_length=5)
    shown = succeed("eval", model, **keys).stdout
    assert "number  0.5000 (0.1500 to 0.8500)" in shown
    assert "cut 4 replies short" in shown and f"{asked}:2\n" in shown


def test_replies_are_sampled_only_if_asked(model, asked):
    def replies(**keys):
        lines = evaluate(model, asked, "--rows", metrics="chrf", temperature=50, **keys)
        return [line["predict"] for line in lines]

    assert replies() == [LEARNED[prompt] for prompt, _ in ASKED]
    assert replies() != replies(do_sample=True) == replies(do_sample=True)


@pytest.mark.parametrize("method", ["full", "lora"])
def test_the_base_is_beside_the_tuned_model(method, tuning):
    succeed("train", **tuning | dict(fine_tuning=method, max_steps=150))
    [found] = printed("eval", tuning["output_dir"], metrics="number")
    number = found["replies"]["metrics"]["number"]
    assert (number["mean"], number["base"]["mean"], number["gain"]["mean"]) == (1, 0.5, 0.5)
    assert number["gain"]["low"] < 0 < number["gain"]["high"]
    file = tuning["output_dir"] / "generated_predictions.jsonl"
    last = predictions(file)[-1]
    assert (last["predict"], last["base"]["predict"]) == ("#### 8", "#### 7")

    file.write_text("My notes")
    result = succeed("eval", tuning["output_dir"], metrics="number")
    assert file.read_text() == "My notes" and "not kept" in result.stderr
    assert "this model" in result.stdout


def test_a_base_that_has_changed_is_not_compared(model, tuning, tmp_path):
    base = copy(model, tmp_path)
    succeed("train", **tuning | dict(model_name_or_path=base, max_steps=1))
    edit_tensors(base / "model.safetensors", {k: 2 * v for k, v in weights(base).items()})
    result = succeed("eval", tuning["output_dir"], "--json", metrics="number")
    assert "no longer the model" in result.stderr
    assert "base" not in json.loads(result.stdout)["replies"]["metrics"]["number"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_metric_chooses_the_best_model_and_stops_the_run(ranks, tuning):
    rules = dict(metric_for_best_model="number", early_stopping_patience=3, max_steps=1000)
    rules |= dict(load_best_model_at_end=True, evaluation_strategy="steps", eval_steps=15)
    succeed("train", **tuning | rules, metrics="number", nproc=ranks)
    output = tuning["output_dir"]
    scores = {line["step"]: line["eval_number"] for line in metrics(output, "eval_number")}
    best = min(step for step, score in scores.items() if score == 1)
    assert (read_json(output / "run.json")["result_step"], max(scores)) == (best, best + 45)
    assert read_json(output / "replies.json")["metrics"]["number"]["mean"] == 1


def test_training_refuses_what_it_could_not_score_before_a_step(tuning, tmp_path):
    rows = write_rows(tmp_path / "words.jsonl", chats([("a", "1"), ("b", "many")]))
    assert f"{rows}:2: the scorer number" in refusal(
        "train", **tuning | dict(eval_dataset_path=rows), metrics="number"
    )
    assert "rouge is no scorer" in refusal("train", **tuning, metrics="rouge")
    rules = dict(early_stopping_patience=1, evaluation_strategy="steps")
    assert "add bleu to metrics" in refusal("train", **tuning | rules, metric_for_best_model="bleu")
    assert "do_predict has no rows" in refusal(
        "train", **tuning | dict(eval_dataset_path=""), do_predict=True
    )
    assert not (tuning["output_dir"] / "metrics.jsonl").exists()


def test_do_predict_alone_and_after_training(model, tuning, tmp_path):
    rows = write_rows(tmp_path / "zh.jsonl", chats([("c", "天气不好")]))
    keys = dict(do_predict=True, predict_with_generate=True)
    alone = dict(model_name_or_path=model, eval_dataset_path=rows, output_dir=tmp_path / "alone")
    succeed("train", **alone | keys, do_train=False, max_new_tokens=16)
    assert predictions(tmp_path / "alone/generated_predictions.jsonl")[0]["predict"] == "天气很好"
    # The precisions of the n-grams are 3/4 and 1/3, and by smoothing 1/4 and 1/4.
    assert read_json(tmp_path / "alone/predict_results.json") == pytest.approx(
        dict(predict_samples=1, predict_bleu=(1 / 64) ** 0.25, predict_rouge_l=0.75)
    )
    succeed("train", **tuning | keys, nproc=2)
    assert read_json(tuning["output_dir"] / "predict_results.json")["predict_rouge_l"] == 1


def test_tool_calls_are_compared_as_calls(tmp_path):
    def row(prompt, *calls, content=""):
        calls = [dict(type="function", function=dict(name="f", arguments=each)) for each in calls]
        messages = exchange(prompt, content)
        messages[1] |= dict(tool_calls=calls) if calls else {}
        return dict(messages=messages)

    base = small_model(tmp_path, width=64)
    (base / "chat_template.jinja").write_text(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
        "{% for c in m.tool_calls %}<call>{{ c.function | tojson }}</call>{% endfor %}<|im_end|>"
        "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    rows = [row("a", dict(x=1, y="z")), row("b", content="No")]
    caller = memorize(base, rows, add_special_tokens="<call>,</call>", learning_rate=0.005)
    cases = [
        (row("a", dict(y="z", x=1.0, w=None)), 1),
        (row("a", dict(x=2, y="z")), 0),
        (row("a", dict(x=2), dict(x=1, y="z")), 0.5),
        (row("a", content="No"), 0),
        (row("b", dict(x=1)), 0),
        (row("b", content="Never"), 1),
    ]
    asked = write_rows(tmp_path / "asked.jsonl", [each for each, _ in cases])
    lines = evaluate(caller, asked, "--rows", metrics="tool_call,chrf", max_completion_length=80)
    assert [line["scores"]["tool_call"] for line in lines] == [score for _, score in cases]
    assert lines[0]["scores"]["chrf"] is None


@contextlib.contextmanager
def judge(answer):
    """A service on loopback. `answer` gives a status and a body, or nothing to stay silent."""
    requests, is_over = [], threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if not (reply := answer(requests[-1])):
                is_over.wait()
                return
            self.send_response(reply[0])
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(reply[1]).encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/score", requests
        finally:
            is_over.set()
            server.shutdown()


def test_a_service_gets_trls_arguments(model, tmp_path):
    rows = [dict(prompt="a", level=3), dict(prompt=exchange("b", "")[:1], level=None)]
    rows = write_rows(tmp_path / "rows.jsonl", rows)
    with judge(lambda request: (200, dict(rewards=request["level"]))) as (address, requests):
        assert evaluate(model, rows, metrics=f"{address}?key=1")[0][f"eval_{address}"] == 3
    assert requests == [
        dict(
            prompts=["a", [dict(role="user", content="b")]],
            completions=["So 12.", [dict(role="assistant", content="#### 7")]],
            completion_ids=[[*b"So 12.", 257], [*b"#### 7", 257]],
            level=[3, None],
        )
    ]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((307, [1, 1]), "redirect"),
        ((500, [1, 1]), "status 500"),
        ((200, [1]), "1 scores for 2 replies"),
        ((200, [1, float("nan")]), "finite"),
        ((200, [1, "1"]), "expected a number"),
        (None, "timed out"),
    ],
)
def test_a_failing_service_stops_a_run_with_a_checkpoint(reply, cause, tuning):
    keys = dict(max_steps=2, reward_timeout=60 if reply else 0.2)
    with judge(lambda _: reply) as (address, requests):
        result = run("train", **tuning | keys, metrics=address)
    assert result.returncode == 1 and len(requests) == 1
    assert cause in result.stderr and f"{tuning['eval_dataset_path']}:1" in result.stderr
    assert (tuning["output_dir"] / "checkpoint-2").exists()


def test_ranks_ask_a_service_once_and_the_card_has_no_secret(tuning):
    with judge(lambda _: (200, [0.25, 1])) as (address, requests):
        secret = address.replace("//", "//me:hunter2@") + "?key=hunter2"
        succeed("train", **tuning | dict(max_steps=1), metrics=secret, nproc=2)
    assert len(requests) == 1
    assert metrics(tuning["output_dir"], "eval_loss")[0][f"eval_{address}"] == 0.625
    card = (tuning["output_dir"] / "README.md").read_text()
    assert address in card and "hunter2" not in card


def test_generate_gives_several_replies_to_each_row_in_order(model, asked):
    words = ["generate", model, "--max-new-tokens", 8, "--temperature", 3]
    found = printed(*words, "--input", asked, "-n", 3, "--seed", 0)
    assert [(line.pop("input"), line.pop("index")) for line in found] == [
        (f"{asked}:{row + 1}", index) for row in range(4) for index in range(3)
    ]
    assert len({line["text"] for line in found[:3]}) > 1
    assert [found[4]] == printed(*words, "--prompt", "b", "--seed", 4)
    assert len(printed("generate", model, "--prompt", "a", "-n", 2)) == 2


def test_generate_answers_more_rows_than_it_queues_from_a_file_or_a_pipe(model, tmp_path):
    prompts = "abba" * 275
    rows = write_rows(tmp_path / "rows.jsonl", [dict(prompt=each) for each in prompts])
    expected = "".join(LEARNED[each] + "\n" for each in prompts)
    assert succeed("generate", model, "--input", rows).stdout == expected
    piped = succeed("generate", model, "--input", "/dev/stdin", options={"input": rows.read_text()})
    assert piped.stdout == expected
    rows.write_text(rows.read_text() + '{"other": 1}\n')
    assert f"{rows}:1101" in refusal("generate", model, "--input", rows)
