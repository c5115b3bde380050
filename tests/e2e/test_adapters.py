"""Adapters on token tables, DoRA, PiSSA, older names and several adapters, against PEFT."""

import re
from concurrent.futures import ThreadPoolExecutor

import gguf_files
import numpy as np
import pytest
import vision_cases
from adapter_cases import (
    ADAPTERS,
    CASES,
    IN_TURN,
    LATENT,
    RUN,
    SOME,
    TRAINED,
    adapter_recipe,
    base_of,
    check_training,
    expected,
    renamed,
)
from commands import (
    GPU,
    ROOT,
    copy,
    edit_json,
    edit_tensors,
    eval_loss,
    metrics,
    printed,
    read_json,
    refusal,
    succeed,
    weights,
    weights_file,
    write_rows,
)
from layouts import EXPERT, SGD, TENSOR, assert_same_run, laid_out, make_model
from model_cases import FIXTURES, PROMPT, REPLY_LENGTH, assert_close
from model_cases import expected as expected_of_model
from servers import serving

LLAMA = FIXTURES / "llama"
ROWS = LLAMA / "rows.jsonl"
TOKENIZER = ROOT / "examples/demo/tiny/tokenizer.json"
LISTED = ",".join(str(ADAPTERS / name) for name in IN_TURN)
NEW = dict(lora_path="", lora_rank=3, lora_alpha=5)
METHODS = {
    "tables": dict(lora_target="q_proj,embed_tokens,lm_head"),
    "dora": dict(use_dora=True),
    "pissa": dict(pissa_init=True),
}


def with_tokenizer(base, folder):
    case = copy(base, folder)
    (case / "tokenizer.json").symlink_to(TOKENIZER)
    edit_json(case / "config.json", eos_token_id=None)
    return case


def reply_of(base, adapter, *options):
    words = ["--prompt", PROMPT, "--max-new-tokens", REPLY_LENGTH, *options]
    return printed("generate", base, *words, lora_path=adapter)[0]["ids"]


@pytest.mark.parametrize("name", CASES)
def test_loss_reply_and_merge_are_those_of_peft(name, tmp_path):
    base, wanted = with_tokenizer(base_of(name), tmp_path), expected(name)
    rows, adapter = base / "rows.jsonl", ADAPTERS / name
    assert_close(eval_loss(base, rows, lora_path=adapter), wanted["loss"])
    assert reply_of(base, adapter) == wanted["reply"]
    succeed("export", model_name_or_path=base, lora_path=adapter, export_path=tmp_path / "merged")
    assert_close(eval_loss(tmp_path / "merged", rows), wanted["loss"])


@pytest.mark.parametrize("name", TRAINED)
def test_training_follows_peft_and_is_saved_whole(name, tmp_path):
    check_training(name, tmp_path)
    rows = base_of(name) / "rows.jsonl"
    assert_close(eval_loss(tmp_path, rows), expected(name)["trained_loss"])


def test_tied_factors_stay_tied(tmp_path):
    keys = adapter_recipe("tables_tied", tmp_path / "out")
    succeed("train", **keys)
    saved = weights(tmp_path / "out")
    head = saved["base_model.model.lm_head.lora_A.weight"]
    np.testing.assert_array_equal(
        head.T, saved["base_model.model.model.embed_tokens.lora_embedding_B"]
    )
    succeed("export", tmp_path / "out", export_path=tmp_path / "merged")
    assert "lm_head.weight" not in weights(tmp_path / "merged")


@pytest.mark.parametrize("name", ["tables", "rows_tied", "pissa_dora"])
def test_the_same_on_a_gpu(name, tmp_path):
    log = check_training(name, tmp_path / "out", device=GPU, micro_batch_tokens=512).stderr
    assert f"on {GPU}" in log and "no kernel" not in log
    base = with_tokenizer(base_of(name), tmp_path)
    assert reply_of(base, ADAPTERS / name, "--device", GPU) == expected(name)["reply"]


@pytest.mark.parametrize("layout", ["zero3", "pipeline"])
@pytest.mark.parametrize("name", ["head_of_tied", "tables_apart", "rows_grown", "pissa_dora"])
def test_the_same_on_two_ranks(name, layout, tmp_path):
    check_training(name, tmp_path, **laid_out(layout, RUN["per_device_train_batch_size"]))


@pytest.mark.parametrize(
    ("family", "method"),
    [
        ("llama_tied", METHODS["tables"]),
        ("llama_tied", dict(add_special_tokens="<a>")),
        ("deepseek_v3", METHODS["dora"] | METHODS["pissa"] | dict(lora_target=",".join(LATENT))),
    ],
)
def test_tensor_parallelism_changes_nothing(family, method, tmp_path):
    keys = make_model(tmp_path, family, vocab_size=260) | SGD | method
    (tmp_path / "model/tokenizer.json").symlink_to(TOKENIZER)
    for layout in ("one", "sequence"):
        own = laid_out(layout) | dict(fine_tuning="lora", lora_dropout=0.1)
        succeed("train", **keys | own, output_dir=tmp_path / layout)
    assert_same_run(tmp_path / "sequence", tmp_path / "one")


@pytest.mark.parametrize("name", ["tables", "rows_tied", "pissa_dora"])
def test_mixed_precision_stays_near(name, tmp_path):
    succeed("train", **adapter_recipe(name, tmp_path), bf16=True)
    losses = [line["loss"] for line in metrics(tmp_path)]
    assert losses == pytest.approx(expected(name)["steps"]["loss"], rel=0.02)


def test_new_rows_need_no_saved_tables(tmp_path):
    adapter, base = copy(ADAPTERS / "rows_grown", tmp_path), base_of("rows_grown")
    edit_tensors(weights_file(adapter), {k: None for k in weights(adapter) if "base_layer" in k})
    assert_close(
        eval_loss(base, base / "rows.jsonl", lora_path=adapter), expected("rows_grown")["loss"]
    )


def test_a_later_adapter_keeps_the_rows_that_an_earlier_one_trained(tmp_path):
    keys = adapter_recipe("rows_grown", tmp_path / "out") | dict(create_new_adapter=True)
    succeed("train", **keys, lora_target="lm_head", eval_dataset_path=ROWS)
    wanted = metrics(tmp_path / "out", "eval_loss")[-1]["eval_loss"]
    assert_close(eval_loss(tmp_path / "out", ROWS), wanted)


@pytest.mark.parametrize("method", METHODS)
def test_exporters_write_what_they_would_of_the_merged_model(method, tmp_path):
    keys = gguf_files.make_case(tmp_path, "llama", tie_word_embeddings=True) | METHODS[method]
    adapter, merged = tmp_path / "adapter", tmp_path / "merged"
    succeed("train", **SGD | keys | dict(fine_tuning="lora", learning_rate=5), output_dir=adapter)
    succeed("export", adapter, export_path=merged)
    for model in (adapter, merged):
        succeed("export", model, export_format="gguf", export_path=model / "a.gguf")
        succeed("export", model, quant_type="weight_only_int8", export_path=model / "int8")
    np.testing.assert_equal(weights(adapter / "int8"), weights(merged / "int8"))
    (_, found), (_, wanted) = (gguf_files.load(model / "a.gguf") for model in (adapter, merged))
    assert found.keys() == wanted.keys() and ("output.weight" in found) == (method == "tables")
    for name, (_, values) in wanted.items():
        np.testing.assert_array_equal(found[name][1], values)
    if method != "pissa":
        assert "cannot apply" in refusal("export", adapter, export_format="gguf_lora")


@pytest.mark.parametrize("iterations", [-1, 60])
def test_a_new_pissa_adapter_follows_peft(iterations, tmp_path):
    keys = adapter_recipe("pissa", tmp_path) | NEW | dict(lora_target=",".join(SOME), rslora=True)
    succeed("train", **keys, pissa_init=True, pissa_iter=iterations, pissa_convert=True)
    wanted = expected("new_pissa")
    assert_close([line["loss"] for line in metrics(tmp_path)], wanted["steps"]["loss"])
    assert_close(eval_loss(tmp_path, ROWS), wanted["trained_loss"])
    assert read_json(tmp_path / "adapter_config.json")["r"] == 6


@pytest.mark.parametrize("base", [{}, dict(weight_quantize_algo="nf4"), dict(int8=True)], ids=str)
@pytest.mark.parametrize("method", METHODS)
def test_a_new_adapter_starts_as_its_base_and_resumes(method, base, tmp_path):
    keys = adapter_recipe("tables", tmp_path / "plain") | NEW | base
    succeed("train", **keys | dict(max_steps=1))
    out, rest = tmp_path / "out", tmp_path / "rest"
    keys |= METHODS[method] | dict(lora_dropout=0.2 * (method == "tables"), save_steps=3)
    succeed("train", **keys | dict(output_dir=out), eval_dataset_path=ROWS)
    first = metrics(tmp_path / "plain")[0]["loss"]
    # Rounding to int8 takes in the last bits, and leaves out an adapted head.
    assert metrics(out)[0]["loss"] == pytest.approx(first, rel=1e-2 if "int8" in base else 1e-4)
    succeed("train", **keys | dict(output_dir=rest), resume_from_checkpoint=out / "checkpoint-3")
    assert weights_file(rest).read_bytes() == weights_file(out).read_bytes()
    if "int8" not in base:
        succeed("export", out, export_path=tmp_path / "merged")
        for model in (out, tmp_path / "merged"):
            assert_close(eval_loss(model, ROWS), metrics(out, "eval_loss")[-1]["eval_loss"])


@pytest.mark.parametrize("method", METHODS)
def test_the_reference_of_dpo_is_the_base(method, tmp_path):
    pair = dict(prompt="! !", chosen="!!#", rejected='"# ')
    pairs = write_rows(tmp_path / "pairs.jsonl", [pair])
    keys = dict(model_name_or_path=with_tokenizer(LLAMA, tmp_path), output_dir=tmp_path / "out")
    (keys["model_name_or_path"] / "tokenizer_config.json").write_text('{"eos_token": "$"}')
    (tmp_path / "template.jinja").write_text("{% for m in messages %}{{ m.content }}${% endfor %}")
    keys |= dict(template=tmp_path / "template.jinja")
    keys |= dict(train_dataset_path=pairs, eval_dataset_path=pairs, stage="DPO", logging_steps=1)
    succeed("train", **keys | METHODS[method], max_steps=3, learning_rate=0.02)
    assert_close(metrics(tmp_path / "out")[0]["loss"], np.log(2))
    [line] = metrics(tmp_path / "out", "eval_loss")
    assert line["eval_loss"] < np.log(2) - 1e-3
    assert_close(eval_loss(tmp_path / "out", pairs, stage="DPO"), line["eval_loss"])


@pytest.mark.parametrize("name", ["tables", "rows_apart"])
def test_distillation_reads_an_adapted_head(name, tmp_path):
    adapter, merged = copy(ADAPTERS / name, tmp_path), tmp_path / "merged"
    edit_json(adapter / "adapter_config.json", base_model_name_or_path=str(LLAMA))
    succeed("export", adapter, export_path=merged)
    for student, teacher in ((adapter, merged), (merged, adapter)):
        loss = eval_loss(student, ROWS, stage="KD", teacher_model_name_or_path=teacher)
        assert abs(loss) < 1e-5


def test_dropout_on_experts_is_keyed_by_token_and_kept_from_peft(tmp_path):
    keys = make_model(tmp_path, "qwen3_moe") | SGD | dict(fine_tuning="lora", lora_dropout=0.5)
    keys |= dict(lora_target="gate_proj,up_proj,down_proj,gate", router_aux_loss_coef=0)
    runs = dict(one={}, none=dict(lora_dropout=0), cut=dict(micro_batch_tokens=1))
    for name, changes in (runs | dict(expert={})).items():
        layout = laid_out("expert" if name == "expert" else "one")
        succeed("train", **keys | layout | changes, output_dir=tmp_path / name)
    for name in ("cut", "expert"):
        assert_same_run(tmp_path / name, tmp_path / "one")
    stack = "base_model.model.model.layers.0.mlp.experts.lora_B.weight"
    assert not np.allclose(*(weights(tmp_path / name)[stack] for name in ("one", "none")), rtol=0.1)
    config = read_json(tmp_path / "one/adapter_config.json")
    assert (config["lora_dropout"], config["proa_lora_dropout"]) == (0, 0.5)


@pytest.mark.parametrize("name", ["tables", "rows_apart", "dora"])
def test_the_adapters_own_name_may_be_in_the_keys(name, tmp_path):
    places = (r"(lora_[AB])\.weight", r"\1.default.weight"), (r"(_[AB]|_delta)$", r"\1.default")
    adapter = renamed(ADAPTERS / name, tmp_path, *places, ("_vector$", "_vector.default.weight"))
    base = base_of(name)
    assert_close(eval_loss(base, base / "rows.jsonl", lora_path=adapter), expected(name)["loss"])


def test_gemma_3_under_the_names_of_transformers_4(tmp_path):
    case, rows = vision_cases.FIXTURES / "gemma3", vision_cases.FIXTURES / "rows.jsonl"
    older = (r"model\.model\.language_model\.", "model.language_model.model.")
    tower = (r"model\.model\.vision_tower\.", "model.vision_tower.vision_model.")
    adapter = renamed(case / "adapter", tmp_path, older, tower)
    assert any("vision_model" in key for key in weights(adapter))
    assert_close(eval_loss(case, rows, lora_path=adapter), expected_of_model(case)["adapted_loss"])


@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_5_moe", "gemma3", "gemma4"])
def test_an_adapter_of_the_text_model_alone(name, tmp_path):
    case, out = vision_cases.FIXTURES / name, tmp_path / "out"
    keys = dict(model_name_or_path=case, train_dataset_path=ROWS, freeze_config="freeze_vision")
    keys |= dict(freeze_multi_modal_projector=True, eval_dataset_path=ROWS)
    succeed("train", **RUN | keys, output_dir=out)
    config = read_json(out / "adapter_config.json")
    settings = dict(target_modules=sorted({x.split(".")[-1] for x in config["target_modules"]}))
    stacks = config.get("target_parameters", [])
    settings["target_parameters"] = [re.sub(r"language_model\.", "", each) for each in stacks]
    adapter = renamed(out, tmp_path / "text", (r"language_model\.", ""), **settings)
    assert_close(eval_loss(adapter, ROWS), metrics(out, "eval_loss")[-1]["eval_loss"])


def test_adapters_are_merged_in_turn(tmp_path):
    base, wanted = with_tokenizer(LLAMA, tmp_path), expected("in_turn")
    assert reply_of(base, LISTED) == wanted["reply"]
    keys = dict(model_name_or_path=base, adapter_name_or_path=LISTED)
    succeed("export", **keys, export_path=tmp_path / "merged")
    assert_close(eval_loss(tmp_path / "merged", ROWS), wanted["loss"])
    for layout in ("one", "zero3"):
        out = tmp_path / layout
        succeed(
            "train", **RUN | keys | laid_out(layout, 4), train_dataset_path=ROWS, output_dir=out
        )
        assert_close([line["loss"] for line in metrics(out)], wanted["steps"]["loss"])
        assert_close(eval_loss(out, ROWS), wanted["trained_loss"])


def test_a_new_adapter_on_merged_ones_records_them(tmp_path):
    first, out, merged = copy(ADAPTERS / "tables", tmp_path), tmp_path / "out", tmp_path / "merged"
    keys = adapter_recipe("tables", out) | NEW | dict(eval_dataset_path=ROWS)
    succeed("export", model_name_or_path=LLAMA, lora_path=first, export_path=merged)
    succeed("train", **keys | dict(model_name_or_path=merged, output_dir=tmp_path / "wanted"))
    keys |= dict(lora_path=first, create_new_adapter=True)
    succeed("train", **keys)
    assert_same_run(out, tmp_path / "wanted")
    loss = metrics(out, "eval_loss")[-1]["eval_loss"]
    assert_close(eval_loss(out, ROWS), loss)
    record = read_json(ROOT / "tests/fixtures/methods/proa_base_2.json")
    record["merged_adapters"] = [str(first)]
    assert read_json(out / "adapter_config.json")["proa_base"] == record
    assert "choose another folder" in refusal("train", **keys | dict(output_dir=first))
    assert "quantized as it loads" in refusal("train", **keys, weight_quantize_algo="nf4")
    assert "merged into its base" in refusal("export", out, export_format="gguf_lora")
    moved = first.rename(tmp_path / "moved")
    assert "list both" in refusal("eval", model_name_or_path=out, eval_dataset_path=ROWS)
    assert_close(eval_loss(LLAMA, ROWS, lora_path=f"{moved},{out}"), loss)


@pytest.mark.parametrize("method", ["use_dora", "pissa_init"])
def test_layers_that_a_method_lacks_are_refused(method, tmp_path):
    for base, targets in (("qwen3_moe", "all"), ("llama", "lm_head"), ("llama", "embed_tokens")):
        keys = adapter_recipe("tables", tmp_path) | NEW | {method: True}
        keys |= dict(model_name_or_path=FIXTURES / base, lora_target=targets)
        assert "name only other layers" in refusal("train", **keys)


def assert_served(base, adapters, wanted, *options, **keys):
    options += tuple(f"--adapter={name}={folder}" for name, folder in adapters.items())
    with serving(base, "--name", "base", *options, **keys) as server:

        def ask(name):
            body = dict(model=name, prompt=PROMPT, max_tokens=REPLY_LENGTH, temperature=0)
            return [*server.ask("/v1/completions", body)[1]["choices"][0]["text"].encode()]

        asked = 6 * [*wanted]
        with ThreadPoolExecutor(7) as pool:
            assert list(pool.map(ask, asked)) == [wanted[name] for name in asked]


@pytest.mark.parametrize(
    ("base", "names", "keys"),
    [
        ("llama", ["dora_for_llama", "tables", "pissa"], {}),
        ("deepseek_v3", ["dora_by_heads", "pissa_dora"], dict(device=GPU)),
        ("mixtral", ["single_experts"], {}),
    ],
)
def test_a_server_gives_each_adapter_its_own_replies(base, names, keys, tmp_path):
    case = with_tokenizer(FIXTURES / base, tmp_path)
    wanted = {name: expected(name)["reply"] for name in names}
    wanted["base"] = expected_of_model(case)["reply"]
    assert_served(case, {name: ADAPTERS / name for name in names}, wanted, **keys)


@pytest.mark.parametrize("layout", [TENSOR, EXPERT])
def test_ranks_serve_each_adapter_as_one_rank_does(layout, tmp_path):
    keys = make_model(tmp_path, "deepseek_v3") | SGD | dict(fine_tuning="lora", learning_rate=2)
    base = with_tokenizer(keys["model_name_or_path"], tmp_path / "served")
    methods = dict(a=dict(lora_rank=2), b=dict(use_dora=True, lora_target=",".join(LATENT)))
    for name, method in methods.items():
        succeed("train", **keys | method, output_dir=tmp_path / name)
    adapters = {name: tmp_path / name for name in methods}
    wanted = {name: reply_of(base, folder) for name, folder in (adapters | dict(base="")).items()}
    assert wanted["a"] != wanted["base"] != wanted["b"]
    assert_served(base, adapters, wanted, **{layout: 2})


@pytest.mark.parametrize("source", ["mtp", "ngram"])
def test_adapters_in_one_batch_may_speculate(source, tmp_path):
    names = ["dora_by_heads", "pissa_dora"]
    case = with_tokenizer(base_of(names[0]), tmp_path)
    wanted = {name: expected(name)["reply"] for name in names}
    assert_served(case, {name: ADAPTERS / name for name in names}, wanted, f"--speculate={source}")


def test_adapters_on_a_quantized_base_are_served_beside_the_plain_one(tmp_path):
    case, adapters = with_tokenizer(LLAMA, tmp_path), {}
    for name in ("dora", "pissa"):
        adapters[name] = tmp_path / name
        keys = adapter_recipe("tables", adapters[name]) | NEW | METHODS[name]
        succeed("train", **keys | dict(model_name_or_path=case), weight_quantize_algo="nf4")
    wanted = {name: reply_of(case, folder) for name, folder in (adapters | dict(base="")).items()}
    assert_served(case, adapters, wanted)


@pytest.mark.parametrize(
    "ids", [[9, 3], [9, 9, 3], [9, 3, 99], [9, 3, -1], "all", {"wte": [1]}, {}]
)
def test_token_ids_that_do_not_fit_the_rows_are_refused(ids, tmp_path):
    adapter = copy(ADAPTERS / "rows_tied", tmp_path)
    edit_json(adapter / "adapter_config.json", trainable_token_indices=ids)
    keys = dict(model_name_or_path=base_of("rows_tied"), eval_dataset_path=ROWS)
    assert "trainable_token" in refusal("eval", **keys, lora_path=adapter)
