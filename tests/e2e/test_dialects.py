"""The examples, and recipes and data as PaddleFormers' and LLaMA-Factory's users write them."""

import json
import math
from collections import Counter

import pytest
import tensor_files
from commands import (
    ROOT,
    copy,
    edit_json,
    metrics,
    printed,
    read_json,
    refusal,
    succeed,
    weights,
    write_rows,
)
from layouts import make_model
from model_cases import FIXTURES, assert_close

TINY = ROOT / "examples/demo/tiny"
EXAMPLES = sorted(path.relative_to(ROOT) for path in ROOT.glob("examples/**/*.yaml"))
CHAT = [dict(role="user", content="Q"), dict(role="assistant", content="A")]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Small, with weights, and with enough layers to freeze some."""
    folder = tmp_path_factory.mktemp("model")
    shape = copy(TINY, folder)
    edit_json(shape / "config.json", hidden_size=64, intermediate_size=64, num_hidden_layers=5)
    keys = dict(model_name_or_path=shape, continue_training=False, fine_tuning="full", max_steps=1)
    succeed(
        "train",
        **keys,
        train_dataset_path=write_rows(folder / "a.jsonl", [dict(messages=CHAT)]),
        output_dir=folder / "trained",
    )
    return folder / "trained"


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_every_example_trains(example, model, tmp_path):
    succeed(
        "train",
        example,
        model_name_or_path=model,
        max_steps=2,
        output_dir=tmp_path,
        options=dict(cwd=ROOT),
    )
    last = metrics(tmp_path)[-1]
    assert last["step"] == 2 and last["grad_norm"] > 0


PADDLE = """
train_dataset_type: erniekit
eval_dataset_type: erniekit
train_dataset_prob: "1.0"
eval_dataset_prob: "1.0"
max_seq_len: 8192
packing: true
binpacking: false
do_eval: true
evaluation_strategy: steps
per_device_train_batch_size: 1
gradient_accumulation_steps: 4
logging_steps: 1
sharding: stage2
bf16: true
fp16_opt_level: O2
"""
SPELLINGS = [
    "attn_impl: flashmask\ntensor_parallel_degree: 1\nrecompute: true\nunified_checkpoint: true",
    "_attn_implementation: flashmask\ntensor_model_parallel_size: 1\nrecompute_granularity: full\n"
    "recompute_method: uniform\nrecompute_num_layers: 1\nsave_checkpoint_format: flex_checkpoint",
]
ERNIEKIT = dict(
    SFT=dict(src=["Q"], tgt=["A"]),
    DPO=dict(src=["Q"], tgt=[], response=["A", "B"], sort=[1, 0]),
    PT=dict(text="Some text"),
)


@pytest.mark.parametrize("stage", ERNIEKIT)
def test_both_of_paddleformers_spellings_are_one_run(stage, model, tmp_path):
    rows = write_rows(tmp_path / "a.jsonl", [ERNIEKIT[stage]] * 3)
    keys = dict(
        model_name_or_path=model, train_dataset_path=rows, eval_dataset_path=rows, stage=stage
    )
    for number, spelling in enumerate(SPELLINGS):
        (tmp_path / "r.yaml").write_text(PADDLE + spelling)
        result = succeed(
            "train", tmp_path / "r.yaml", **keys, max_steps=2, output_dir=tmp_path / str(number)
        )
        assert result.stderr.count("Bins are packed by best fit") == 1
    assert metrics(tmp_path / "0", "step") == metrics(tmp_path / "1", "step")
    assert stage != "DPO" or metrics(tmp_path / "0")[0]["loss"] == pytest.approx(
        math.log(2), abs=1e-3
    )


SWITCHES_ON = "clear_every_step_cache split_param tp_sync_param sync_grad tp_delay_scale_loss"
SWITCHES_ON += " pp_delay_scale_loss pp_release_grads variable_seq_lengths apply_rope_fusion"
SWITCHES_OFF = "partial_send_recv moe_router_force_load_balancing eval_with_do_generation"


def test_paddleformers_communication_switches_change_nothing(model, tmp_path):
    rows = write_rows(tmp_path / "a.jsonl", [ERNIEKIT["SFT"]] * 3)
    keys = dict(model_name_or_path=model, train_dataset_path=rows, max_steps=1, nproc=2)
    keys["pipeline_parallel_degree"] = 2
    switches = dict.fromkeys(SWITCHES_ON.split(), True) | dict.fromkeys(SWITCHES_OFF.split(), False)
    succeed("train", **keys, output_dir=tmp_path / "plain")
    log = succeed("train", **keys, **switches, output_dir=tmp_path / "tuned").stderr
    assert "have no effect here: clear_every_step_cache" in log
    assert metrics(tmp_path / "tuned") == metrics(tmp_path / "plain")
    assert "is not implemented" in refusal("train", **keys, moe_router_force_load_balancing=True)


@pytest.fixture
def define(tmp_path):
    """Makes the dataset `mine`, and gives the keys that name it."""

    def keys_of(rows, file_name="mine.jsonl", **entry):
        path = tmp_path / file_name
        path.write_text(rows) if isinstance(rows, str) else write_rows(path, rows)
        (tmp_path / "dataset_info.json").write_text(
            json.dumps(dict(mine=dict(file_name=file_name, **entry)))
        )
        return dict(model_name_or_path=TINY, dataset_dir=tmp_path, dataset="mine")

    return keys_of


def turn(who, said):
    return dict(who=who, said=said)


RENAMED = dict(prompt="Ask", query="more", response="say", history="past", system="rule")
ALPACA = dict(instruction="Q", input="x", output="A", history=[["a", "b"]], system="S")
TAGS = dict(role_tag="who", content_tag="said", user_tag="gpt", assistant_tag="bot")
PAIR = dict(prompt=CHAT[:1], chosen=CHAT[1:], rejected=[dict(role="assistant", content="B")])


@pytest.mark.parametrize(
    ("rows", "entry", "stage", "ours"),
    [
        ([ALPACA | dict(messages=CHAT)], {}, "sft", [dict(instruction="Q\nx", output="A")]),
        (
            [dict(Ask="Q", more="x", say="A", past=[["a", "b"]], rule="S", output="no")],
            dict(columns=RENAMED),
            "sft",
            [ALPACA],
        ),
        ("say,ask\nA,Q\n", dict(file_name="a.csv", columns=RENAMED), "sft", [dict(messages=CHAT)]),
        (
            [dict(talk=[turn("gpt", "Q"), turn("bot", "A")])],
            dict(formatting="sharegpt", columns=dict(messages="talk"), tags=TAGS),
            "sft",
            [dict(messages=CHAT)],
        ),
        (
            [dict(conversations=[turn("gpt", "Q")], up=turn("bot", "A"), down=turn("bot", "B"))],
            dict(
                formatting="sharegpt",
                ranking=True,
                columns=dict(chosen="up", rejected="down"),
                tags=TAGS,
            ),
            "dpo",
            [PAIR],
        ),
        (
            [dict(instruction="Q", up="A", down="B")],
            dict(ranking=True, columns=dict(chosen="up", rejected="down")),
            "dpo",
            [PAIR],
        ),
        ([dict(body="ab", text="no")], dict(columns=dict(prompt="body")), "pt", [dict(text="ab")]),
        (
            "ab\n\ncd\n",
            dict(file_name="a.txt", columns=dict(prompt="text")),
            "pt",
            [dict(text="ab"), dict(text="cd")],
        ),
    ],
)
def test_an_entry_gives_the_rows_that_it_describes(rows, entry, stage, ours, define, tmp_path):
    path = write_rows(tmp_path / "ours.jsonl", ours)
    wanted = printed(
        "data", model_name_or_path=TINY, train_dataset_path=path, stage=stage, packing=stage == "pt"
    )
    assert printed("data", **define(rows, **entry), stage=stage) == wanted


def test_samples(define):
    def letters(entry, **keys):
        keys |= define("a\nb\nc\nd\n", "a.txt", **entry) | dict(stage="pt", packing=False)
        return "".join(chr(row["input_ids"][0]) for row in printed("data", **keys))

    assert letters({}, max_samples=2) == "ab"
    assert sorted(Counter(letters(dict(num_samples=10))).values()) == [2, 2, 3, 3]
    drawn = {letters(dict(num_samples=3), max_samples=2, seed=seed) for seed in range(6)}
    assert len(drawn) > 1 and {len(set(text)) for text in drawn} == {2}


@pytest.mark.parametrize(
    ("entry", "keys", "cause"),
    [
        ({}, dict(dataset="other"), 'has no dataset "other"; it has mine'),
        ({}, dict(dataset_dir="absent"), "set dataset_dir"),
        ({}, dict(stage="dpo"), "stage DPO or RM needs pairs"),
        (dict(ranking=True), {}, "only stage DPO, RM or KTO takes pairs"),
        (dict(ms_hub_url="a/b"), {}, "it has ms_hub_url, which is not read"),
        (dict(formatting="other"), {}, 'dataset mine: formatting is "other"'),
        (dict(num_samples=0), {}, "num_samples is 0"),
        (dict(columns=[1]), {}, "columns is a list of 1"),
        (dict(columns=dict(response="say")), {}, "mine.jsonl:1: output is missing"),
        (dict(columns=dict(response="say")), {}, "; here, output is the column say"),
    ],
)
def test_a_bad_entry(entry, keys, cause, define):
    assert cause in refusal("data", **define([ALPACA], **entry) | keys)


def test_a_run_in_that_dialect_says_how_it_differs_and_can_be_repeated(define, model, tmp_path):
    keys = define([ALPACA] * 4) | dict(model_name_or_path=model, eval_dataset="mine", packing=True)
    log = succeed("train", **keys, deepspeed="absent.json", output_dir=tmp_path / "run").stderr
    assert log.count("never see each other") == log.count("deepspeed is ignored") == 1
    assert [line["step"] for line in metrics(tmp_path / "run", "eval_loss")] == [3]
    assert "is finished" in succeed("train", tmp_path / "run/recipe.yaml").stderr
    assert "never see each other" not in succeed("data", **keys, neat_packing=True).stderr


def test_thinking_can_be_turned_off(define, tmp_path):
    keys = define([ALPACA]) | dict(model_name_or_path=copy(TINY, tmp_path), template="qwen3")
    (keys["model_name_or_path"] / "chat_template.jinja").unlink()
    assert "<think>" not in succeed("data", **keys).stdout
    assert "<think>\n\n</think>\n\n⟦A" in succeed("data", **keys, enable_thinking=False).stdout


def trained(model, folder, **keys):
    rows = write_rows(folder / "a.jsonl", [dict(messages=CHAT)])
    keys = dict(model_name_or_path=model, train_dataset_path=rows, max_steps=1) | keys
    succeed("train", **keys, output_dir=folder / "out")
    return folder / "out"


@pytest.mark.parametrize(("key", "alpha"), [("rslora", 4), ("use_rslora", 16)])
def test_each_spelling_of_rslora_has_its_own_alpha(key, alpha, model, tmp_path):
    config = read_json(trained(model, tmp_path, **{key: True}) / "adapter_config.json")
    assert (config["use_rslora"], config["lora_alpha"]) == (True, alpha)


def test_the_first_step_is_logged_if_asked_for(model, tmp_path):
    run = trained(model, tmp_path, max_steps=3, logging_steps=2, logging_first_step=True)
    assert [line["step"] for line in metrics(run)] == [1, 2, 3]


def test_resize_vocab_makes_room_for_the_whole_tokenizer(model, tmp_path):
    larger = copy(model, tmp_path)
    tokens = read_json(larger / "tokenizer.json")["added_tokens"]
    tokens.append(tokens[-1] | dict(id=258, content="<new>"))
    edit_json(larger / "tokenizer.json", added_tokens=tokens)
    run = trained(larger, tmp_path, resize_vocab=True, fine_tuning="full")
    assert len(weights(run)["model.embed_tokens.weight"]) == 259
    assert read_json(run / "config.json")["vocab_size"] == 259


def test_the_jinja_backend_takes_the_models_own_template(model, tmp_path):
    (tmp_path / "other.jinja").write_text("{% for m in messages %}{{ m.content }}!{% endfor %}")
    (tmp_path / "a.yaml").write_text(f"template: {tmp_path}/other.jinja\ntemplate_backend: jinja")
    rows = write_rows(tmp_path / "a.jsonl", [dict(messages=CHAT)])
    keys = dict(model_name_or_path=model, train_dataset_path=rows)
    assert printed("data", tmp_path / "a.yaml", **keys) == printed("data", **keys)


def test_export_size_cuts_the_shards(model, tmp_path):
    succeed("export", model_name_or_path=model, export_path=tmp_path / "out", export_size=2e-4)
    shards = [tensor_files.load(file) for file in (tmp_path / "out").glob("*.safetensors")]
    assert max(sum(x.nbytes for x in shard.values()) for shard in shards) <= 200_000
    assert sum(map(len, shards)) == len(weights(model))


@pytest.mark.parametrize(
    "keys",
    [
        dict(export_legacy_format=True),
        dict(save_to_hf=False),
        dict(convert_from_hf=False),
        dict(copy_tokenizer=False),
        dict(eval_dataset_prob="3,1", eval_dataset_path="a,b", mix_strategy="interleave_over"),
    ],
)
def test_a_key_that_would_change_the_peers_output_is_refused(keys):
    message = refusal("plan", model_name_or_path=TINY, **keys)
    assert next(iter(keys)) in message and "not implemented" in message


def test_a_period_below_one_is_a_share_of_the_run(model, tmp_path):
    """transformers rounds it up."""
    run = trained(model, tmp_path, max_steps=10, save_steps=0.25, logging_steps=0.4)
    assert sorted(path.name for path in run.glob("checkpoint-*")) == [
        f"checkpoint-{n}" for n in (3, 6, 9)
    ]
    assert [line["step"] for line in metrics(run)] == [4, 8, 10]


def test_cosine_with_min_lr_follows_transformers_formula(model, tmp_path):
    keys = dict(lr_scheduler_type="cosine_with_min_lr", lr_scheduler_kwargs='{"min_lr_rate": 0.1}')
    run = trained(model, tmp_path, max_steps=4, logging_steps=1, learning_rate=0.01, **keys)
    wanted = [0.01 * (0.1 + 0.9 * (1 + math.cos(math.pi * step / 4)) / 2) for step in range(4)]
    assert [line["learning_rate"] for line in metrics(run)] == pytest.approx(wanted)


def test_keys_that_restate_the_model_must_agree_with_it():
    keys = dict(multi_latent_attention=True, use_qk_norm=True)
    succeed("plan", FIXTURES / "deepseek_v4", **keys)
    succeed("plan", FIXTURES / "qwen3", use_qk_norm=True, multi_latent_attention=False)
    assert "is True in the recipe, but false in" in refusal("plan", FIXTURES / "llama", **keys)
    assert "num_hidden_layers is 61" in refusal("plan", FIXTURES / "llama", num_hidden_layers=61)


def test_an_expert_size_counts_tensor_ranks_as_in_paddleformers(tmp_path):
    keys = make_model(tmp_path, "qwen3_moe") | dict(max_steps=1)
    succeed("train", **keys, per_device_train_batch_size=4, output_dir=tmp_path / "one")
    keys |= dict(tensor_model_parallel_size=2, expert_model_parallel_size=4, sharding="stage1")
    succeed("train", **keys, per_device_train_batch_size=2, nproc=4, output_dir=tmp_path / "four")
    for name in ("loss", "grad_norm"):
        assert_close(metrics(tmp_path / "four")[0][name], metrics(tmp_path / "one")[0][name])
    succeed("plan", **keys, pipeline_model_parallel_size=2, nproc=8)
    assert "nproc=8" in refusal("plan", **keys, pipeline_model_parallel_size=2)


def test_a_yaml_list_of_datasets_gives_their_rows(tmp_path):
    for name, texts in dict(first="ab", second="cdef").items():
        write_rows(tmp_path / f"{name}.jsonl", [dict(text=text) for text in texts])
    listed = tmp_path / "sets.yaml"
    listed.write_text(
        "one:\n  path: first.jsonl\n  source: local\ntwo: {path: second.jsonl, size: 3}"
    )
    (tmp_path / "r.yaml").write_text(f"model: {TINY}\ntrain_dataset: sets.yaml\nstage: pt")
    here = dict(options=dict(cwd=tmp_path))
    letters = [chr(row["input_ids"][0]) for row in printed("data", "r.yaml", **here)]
    assert (
        letters[:2] == ["a", "b"] and len(set(letters[2:]) & set("cdef")) == len(letters[2:]) == 3
    )
    listed.write_text("one: {path: first.jsonl, weight: 2}")
    assert "weight: 2 is not implemented" in refusal("data", "r.yaml", **here)


def test_trl_takes_the_router_loss_from_the_model(tmp_path):
    keys = make_model(tmp_path, "qwen3_moe", router_aux_loss_coef=0.25)
    (tmp_path / "r.yaml").write_text("use_peft: true\nassistant_only_loss: false\nvideo_fps: 2")
    succeed("train", tmp_path / "r.yaml", **keys, max_steps=1, output_dir=tmp_path / "out")
    assert "router_aux_loss_coef: 0.25\n" in (tmp_path / "out/recipe.yaml").read_text()


def test_open_mpi_5_gets_no_option_that_it_refuses(tmp_path, monkeypatch):
    """Its mpirun is no link to orterun. This one only records how it was started."""
    (tmp_path / "mpirun").write_text(
        '#!/bin/sh\necho "error: $* [$OMPI_MCA_oob_tcp_if_include]" >&2\nexit 2'
    )
    (tmp_path / "mpirun").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    keys = dict(
        model_name_or_path=FIXTURES / "llama", train_dataset_path=FIXTURES / "llama/rows.jsonl"
    )
    line = refusal("train", **keys, output_dir=tmp_path / "out", nproc=2)
    assert "--oversubscribe" in line and line.endswith(" []") and "--quiet" not in line
