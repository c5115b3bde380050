"""Stage GRPO, against TRL's trainer on the same completions."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import vision_cases
from commands import GPU, metrics, printed, refusal, run, succeed, weights, write_rows
from sampling_cases import GRPO_CASES, PROMPTS, ROWS, check_result, grpo_recipe
from tiny_chat import small_model


def check_run(name, folder, **changes):
    succeed("train", **grpo_recipe(name, folder) | changes)
    check_result("grpo", name, folder / "run")


@pytest.mark.parametrize("name", GRPO_CASES)
def test_losses_rewards_and_weights(name, tmp_path):
    check_run(name, tmp_path)


@pytest.mark.parametrize("name", ["clipped", "sparse", "gpt_oss"])
@pytest.mark.parametrize(
    "strategy",
    [
        dict(micro_batch_tokens=1),
        dict(micro_batch_tokens=4096, recompute=True),
        dict(device=GPU),
        dict(nproc=2, per_device_train_batch_size=4),
        dict(nproc=2, per_device_train_batch_size=4, sharding="stage2"),
    ],
    ids=str,
)
def test_the_strategy_changes_nothing(name, strategy, tmp_path):
    check_run(name, tmp_path, **strategy)


def test_a_shared_prompt_keeps_its_positions_beside_images(tmp_path):
    keys = vision_cases.recipe(vision_cases.FIXTURES / "qwen3_vl", "full", "")
    keys |= dict(stage="GRPO", reward_funcs="regex,chrf", reward_pattern="[a-f]", max_steps=1)
    keys |= dict(num_generations=6, per_device_train_batch_size=12, max_completion_length=8)
    for tokens in (1, 4096):
        succeed(
            "train", **keys | dict(micro_batch_tokens=tokens, output_dir=tmp_path / str(tokens))
        )
    assert metrics(tmp_path / "1")[0]["frac_reward_zero_std"] == 0
    shared = weights(tmp_path / "4096")
    for name, alone in weights(tmp_path / "1").items():
        np.testing.assert_allclose(shared[name], alone, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("stop", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("clipped", {}),
        ("clipped", dict(nproc=2, per_device_train_batch_size=4)),
        ("grpo", dict(lora_path="", weight_quantize_algo="weight_only_int8")),
        ("dapo", dict(int8=True, bf16=True)),
    ],
    ids=str,
)
def test_resuming_repeats_every_bit(name, changes, stop, tmp_path):
    keys = changes | dict(max_steps=5, save_steps=1, random_shuffle=True, top_k=0, optim="adamw")
    succeed("train", **grpo_recipe(name, tmp_path, "whole") | keys)
    assert all(line["grad_norm"] > 0 for line in metrics(tmp_path / "whole"))
    keys["resume_from_checkpoint"] = tmp_path / f"whole/checkpoint-{stop}"
    succeed("train", **grpo_recipe(name, tmp_path, "rest") | keys)
    np.testing.assert_equal(weights(tmp_path / "rest"), weights(tmp_path / "whole"))
    assert metrics(tmp_path / "rest") == metrics(tmp_path / "whole")


@pytest.mark.parametrize("ranks", [{}, dict(nproc=2, sharding="stage1")], ids=str)
def test_groups_without_an_advantage_are_not_run(ranks, tmp_path):
    keys = dict(reward_pattern="never matched", weight_decay=0, max_steps=2)
    succeed("train", **grpo_recipe("sparse", tmp_path) | keys | ranks)
    for line in metrics(tmp_path / "run"):
        assert (line["trained_tokens"], line["grad_norm"], line["frac_reward_zero_std"]) == (
            0,
            0,
            1,
        )
    np.testing.assert_equal(weights(tmp_path / "run"), weights(tmp_path / "llama"))


def test_a_model_learns_what_is_rewarded_in_chats(tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [dict(question=prompt) for prompt in PROMPTS])
    keys = dict(model_name_or_path=small_model(tmp_path), continue_training=False, max_steps=60)
    keys |= dict(train_dataset_path=rows, eval_dataset_path=rows, output_dir=tmp_path / "run")
    keys |= dict(reward_funcs="regex", reward_pattern="^[a-z]", max_completion_length=2)
    succeed("train", **keys, per_device_train_batch_size=48, learning_rate=0.01, logging_steps=1)
    lines = metrics(tmp_path / "run")
    assert lines[0]["reward"] < 0.3 and lines[-1]["reward"] > 0.8
    assert all(1 <= len(line["completions"]) <= 2 for line in lines)
    assert lines[0]["completions"][0]["place"].startswith(f"{rows}:")
    (last,) = metrics(tmp_path / "run", "eval_reward")
    assert last["eval_reward"] == -last["eval_loss"] > 0.8
    assert printed("eval", tmp_path / "run")[0]["eval_reward"] == last["eval_reward"]


def test_a_run_on_prompts_alone_is_quantized_by_its_recipe(tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [dict(prompt=prompt) for prompt in PROMPTS])
    keys = dict(train_dataset_path=rows, eval_dataset_path=rows, output_dir=tmp_path / "run")
    keys |= dict(reward_funcs="regex", reward_pattern="a", max_completion_length=2, max_steps=1)
    succeed("train", model_name_or_path=small_model(tmp_path), continue_training=False, **keys)
    keys = dict(export_path=tmp_path / "small", quant_type="weight_only_int8")
    (report,) = printed("export", tmp_path / "run/recipe.yaml", **keys)
    assert report["tokens"] > 0 and report["kl_divergence"] < 0.01


def test_the_cache_counts_in_the_plan(tmp_path):
    keys = grpo_recipe("dapo", tmp_path) | dict(max_completion_length=4000)
    config = json.loads((tmp_path / "llama/config.json").read_text())
    width = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    token = 2 * 4 * config["num_hidden_layers"] * config["num_key_value_heads"] * width
    (plan,) = printed("plan", **keys)
    assert plan["memory"]["generation"] == pytest.approx(8 * 4000 * token, rel=0.03)


@contextmanager
def reward_server(answer):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            text = json.dumps(answer(body)).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.parametrize("ranks", [{}, dict(nproc=2, per_device_train_batch_size=4)], ids=str)
def test_a_failing_reward_leaves_a_checkpoint_and_names_the_row(ranks, tmp_path):
    broken = {PROMPTS[5]}

    def answer(body):
        pairs = zip(body["prompts"], body["completions"], strict=True)
        return [1e999 if prompt in broken else len(text) for prompt, text in pairs]

    with reward_server(answer) as address:
        keys = ranks | dict(reward_funcs=address, reward_weights=1)
        result = run("train", **grpo_recipe("dapo", tmp_path) | keys)
        assert result.returncode == 1
        assert "prompts.jsonl:" in result.stderr and "checkpoint-2" in result.stderr
        broken.clear()
        assert "resuming" in succeed("train", **grpo_recipe("dapo", tmp_path) | keys).stderr
        succeed("train", **grpo_recipe("dapo", tmp_path, "whole") | keys)
    np.testing.assert_equal(weights(tmp_path / "run"), weights(tmp_path / "whole"))


@pytest.mark.parametrize("split", ["train", "eval"])
def test_a_row_that_cannot_be_scored_is_refused_before_any_step(split, tmp_path):
    rows = [row | dict(answer=7) for row in ROWS]
    keys = dict(train_dataset_path=write_rows(tmp_path / "good.jsonl", rows), reward_funcs="number")
    rows.append(dict(prompt="abc", completion="none"))
    keys[f"{split}_dataset_path"] = write_rows(tmp_path / "r.jsonl", rows)
    assert "r.jsonl:7" in refusal("train", **grpo_recipe("sparse", tmp_path) | keys)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (dict(reward_funcs="", reward_weights=""), "reward_funcs is not set"),
        (dict(reward_funcs="numbr", reward_weights=1), "numbr"),
        (dict(reward_weights=1), "1 weight(s) for 2 reward(s)"),
        (dict(num_generations=3), "does not divide a step's 8 completions"),
        (dict(temperature=0), "above 0"),
        (dict(loss_type="hinge"), "is a loss of DPO"),
        (dict(loss_type="cispo"), "not implemented"),
        (dict(steps_per_generation=4), "can only be 1"),
        (dict(nproc=2, sharding="stage3"), "only data ranks"),
    ],
)
def test_contradictions_are_refused(changes, cause, tmp_path):
    assert cause in refusal("train", **grpo_recipe("dapo", tmp_path) | changes)


def test_a_supervised_runs_recipe_takes_the_defaults_of_grpo(tmp_path):
    keys = grpo_recipe("dr_grpo", tmp_path)
    paths = {key: keys[key] for key in ("model_name_or_path", "train_dataset_path")}
    succeed("train", **paths, max_steps=1, output_dir=tmp_path / "sft")
    more = dict(stage="GRPO", reward_funcs="chrf", max_completion_length=3)
    succeed("train", tmp_path / "sft/recipe.yaml", **more, output_dir=tmp_path / "run")
    lines = set((tmp_path / "run/recipe.yaml").read_text().splitlines())
    assert {"beta: 0", "epsilon: 0.2", "loss_type: dapo"} <= {x.removesuffix(".0") for x in lines}
    (scored,) = printed(
        "eval", tmp_path / "run", stage="SFT", eval_dataset_path=paths["train_dataset_path"]
    )
    assert scored["trained_tokens"] == sum(len(row["completion"]) + 1 for row in ROWS)


def test_a_prompt_is_limited_and_stays_plain_without_its_completion(tmp_path):
    rows = write_rows(tmp_path / "r.jsonl", [row | dict(completion=None) for row in ROWS])
    keys = grpo_recipe("sparse", tmp_path) | dict(train_dataset_path=rows, max_prompt_length=6)
    lengths = [len(row["input_ids"]) - 1 for row in printed("data", **keys)]
    assert lengths == [len(prompt) for prompt in PROMPTS if len(prompt) <= 6]


def test_no_file_of_a_run_holds_a_rewards_password(tmp_path):
    with reward_server(lambda body: [len(text) for text in body["completions"]]) as address:
        secret = address.replace("//", "//me:hunter2@") + "?key=hunter2"
        keys = grpo_recipe("dapo", tmp_path) | dict(reward_funcs=secret, reward_weights=1)
        keys |= dict(metrics=secret, eval_dataset_path=keys["train_dataset_path"], save_steps=1)
        assert "hunter2" not in succeed("train", **keys).stderr
        assert "give the whole address again" in refusal("eval", tmp_path / "run")
        succeed("eval", tmp_path / "run", metrics=secret, reward_funcs=secret)
    files = [file for file in (tmp_path / "run").rglob("*") if file.is_file()]
    assert [file for file in files if b"hunter2" in file.read_bytes()] == []
    assert address in (tmp_path / "run/recipe.yaml").read_text()


def test_a_run_that_starts_afresh_drops_the_old_models_predictions(tmp_path):
    keys = grpo_recipe("dapo", tmp_path) | dict(max_steps=1, overwrite_output_dir=True)
    succeed("train", **keys)
    succeed("eval", tmp_path / "run", metrics="chrf", eval_dataset_path=keys["train_dataset_path"])
    assert (tmp_path / "run/generated_predictions.jsonl").exists()
    succeed("train", **keys)
    assert not (tmp_path / "run/generated_predictions.jsonl").exists()
