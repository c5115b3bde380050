"""Pretrained models of every kind as modules: padded batches, layers and generation."""

import json
import shutil

import numpy as np
import pytest
import task_cases
import tensor_files
from commands import ROOT, parse_lines
from model_cases import CONFIGS, FIXTURES, expected
from numpy.testing import assert_allclose

import proa
from proa.pretrained import Model, Tokenizer

ALL = ROOT / "tests/fixtures"
STORED = tensor_files.load(ALL / "layer_states.safetensors")


def padded(rows, side, fill=0):
    length = max(map(len, rows))
    gaps = [[fill] * (length - len(row)) for row in rows]
    pairs = zip(rows, gaps, strict=True)
    return np.array([gap + row if side == "left" else row + gap for row, gap in pairs])


@pytest.mark.parametrize("name", CONFIGS)
def test_left_padding_gives_the_results_of_transformers(name):
    model = Model(FIXTURES / name)
    wanted = tensor_files.load(FIXTURES / name / "expected/logits.safetensors")
    ids = wanted["ids"].tolist()
    batch = padded([ids[:3], ids + ids[:2], ids], "left", -1)
    logits = model(batch, attention_mask=batch >= 0)
    assert_allclose(logits[2, 2:], wanted["logits"], atol=1e-4)
    assert_allclose(logits[0, -3:], wanted["logits"][:3], atol=1e-4)

    rows = parse_lines((FIXTURES / name / "rows.jsonl").read_text())
    batch, labels = (
        padded([row[key] for row in rows], "left", -1) for key in ("input_ids", "labels")
    )
    loss = model.loss(batch, labels, attention_mask=batch >= 0)
    assert_allclose(loss, expected(FIXTURES / name)["loss"], rtol=1e-5)


def test_padding_changes_no_gradient():
    model, rows = Model(FIXTURES / "llama"), [[5, 6, 7], [8, 9, 10, 11, 12]]
    right, left = padded(rows, "right", -100), padded(rows, "left", -100)
    plain = proa.grad(lambda model: model.loss(np.maximum(right, 0), right))(model)
    masked = proa.grad(lambda model: model.loss(left, attention_mask=left >= 0))(model)
    for name, gradient in plain.items():
        assert_allclose(masked[name], gradient, atol=1e-5)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", task_cases.TEXT_CLASSIFIERS)
def test_a_classifiers_loss_is_that_of_transformers(name, side):
    case, rows = task_cases.FIXTURES / name, task_cases.rows_of(name)
    pairs = [row["text_pair"] for row in rows if "text_pair" in row]
    batch = Tokenizer(case)([row["text"] for row in rows], pairs, padding_side=side)
    classes = task_cases.CLASSES
    labels = [
        [each in row["labels"] for each in classes]
        if "labels" in row
        else (classes.index(row["label"]) if row["label"] in classes else row["label"])
        for row in rows
    ]
    assert_allclose(Model(case).loss(**batch, labels=labels), expected(case)["loss"], rtol=1e-5)


@pytest.mark.parametrize("name", ["vit", "resnet"])
def test_an_image_classifiers_loss_is_that_of_transformers(name):
    case, rows = task_cases.FIXTURES / name, task_cases.rows_of(name)
    model, labels = Model(case), [int(row["label"]) for row in rows]
    pixels = model.read_media(case / row["image"] for row in rows)
    assert_allclose(
        model.loss(pixel_values=pixels, labels=labels), expected(case)["loss"], rtol=1e-4
    )


@pytest.mark.parametrize("name", ["bert-embedder", "xlm_roberta-embedder"])
def test_embeddings_are_those_of_sentence_transformers(name):
    case = ALL / "encoders" / name
    wanted = json.loads((case / "expected.json").read_text())
    batch = Tokenizer(case)(wanted["probes"][:4], padding_side="left")
    assert_allclose(Model(case)(**batch), wanted["embeddings"][:4], atol=1e-5)


@pytest.mark.parametrize("name", ["bert", "mpnet", "resnet", "xlm-roberta", "llama-pairs"])
@pytest.mark.parametrize("rank", [None, 2])
def test_any_model_learns_and_is_saved(name, rank, tmp_path):
    case = task_cases.FIXTURES / name
    model = Model(case, lora_rank=rank).train()
    if name == "resnet":
        batch = dict(
            pixel_values=model.read_media([ALL / "vision/odd.png", ALL / "vision/tall.jpg"])
        )
    else:
        batch = Tokenizer(case)(["a fine crew", "late"])
    labels = np.ones(model(**batch).shape[:-1], int)
    before = model.eval().loss(**batch, labels=labels).item()
    optimizer = proa.optim.AdamW(model.train(), 0.02)
    step = proa.compile(
        lambda batch: optimizer.minimize(lambda: model.loss(**batch, labels=labels))
    )
    for _ in range(8):
        step(batch)
    assert model.eval().loss(**batch, labels=labels).item() < before - 0.05
    model.save_pretrained(tmp_path / "out")
    assert_allclose(Model(tmp_path / "out")(**batch), model(**batch), atol=1e-5)


def test_an_encoder_without_a_head_gives_embeddings(tmp_path):
    case = shutil.copytree(task_cases.FIXTURES / "bert", tmp_path / "bare")
    config = json.loads((case / "config.json").read_text())
    (case / "config.json").write_text(json.dumps(config | dict(architectures=["BertForMaskedLM"])))
    model, states = Model(case), STORED["tasks/bert/states"][-1, 1]
    assert_allclose(model(STORED["tasks/bert/ids"])[1], states.mean(0), atol=1e-5)
    model.save_pretrained(tmp_path / "out")
    assert Model(tmp_path / "out").task == "embedding"


def waves(*shape):
    return np.sin(np.arange(np.prod(shape))).reshape(shape)


@pytest.mark.parametrize("case", sorted({name.rpartition("/")[0] for name in STORED}))
def test_the_states_between_layers_are_those_of_transformers(case):
    model, mask = Model(ALL / case), STORED[f"{case}/mask"]
    inputs = dict(input_ids=STORED[f"{case}/ids"], attention_mask=mask)
    if case == "tasks/whisper":
        inputs["input_features"] = waves(2, 20, 100)
    kept = mask[..., None]
    if case == "tasks/vit":
        inputs, kept = dict(pixel_values=waves(2, 3, 24, 24)), 1
    states, logits = model.layer_states(**inputs), model(**inputs)[..., :16]
    if case in ("models/llama", "tasks/whisper"):  # transformers gives the last after its norm.
        states[-1] = model.hidden_states(**inputs)
    assert_allclose(proa.stack(states), STORED[f"{case}/states"] * kept, atol=1e-4)
    wanted = STORED[f"{case}/logits"]
    assert_allclose(logits, wanted * kept if wanted.ndim == 3 else wanted, atol=1e-4)


def test_layers_have_the_names_of_transformers():
    case, name = FIXTURES / "llama", "model.layers.1.mlp.up_proj"
    stored = tensor_files.load(case / "model.safetensors")
    model, adapted = Model(case), Model(case, lora_rank=2)
    assert model.state_dict().keys() == stored.keys()
    assert model.named_modules()[name] is model.get_submodule(name)
    assert model.model.layers[-1].mlp.up_proj.weight is model.named_parameters()[f"{name}.weight"]
    layer = adapted.model.layers[1].mlp.up_proj
    assert_allclose(layer.weight, stored[f"{name}.weight"])
    assert list(layer.named_parameters()) == ["lora_A.weight", "lora_B.weight"]
    assert all(key.startswith("base_model.model.model.") for key in adapted.state_dict())

    proa.optim.SGD(model.model.layers[1], 0.1).minimize(model.loss, proa.tensor([[1, 2, 3]]))
    changed = [key for key, value in model.state_dict().items() if (value != stored[key]).any()]
    assert changed and all(key.startswith("model.layers.1.") for key in changed)
    with pytest.raises(TypeError, match="cannot be replaced"):
        model.model.layers[0].mlp = proa.nn.Linear(1, 1)
    with pytest.raises(TypeError, match="cannot be replaced"):
        model.lm_head = proa.nn.Linear(1, 1)


def test_inputs_that_do_not_fit_are_refused():
    llama, vit = Model(FIXTURES / "llama"), Model(task_cases.FIXTURES / "vit")
    for call, message in [
        (lambda: llama([[1, 2]], attention_mask=[[1]]), "attention_mask is"),
        (lambda: llama([[1]], pixel_values=[1.0]), "takes no pixel_values"),
        (lambda: llama([[1]], position_ids=[[0]]), "takes no position_ids"),
        (lambda: vit([[1]]), "takes no ids"),
        (lambda: vit(pixel_values=waves(1, 24, 24, 3)), r"expected \[1, 3, 24, 24\]"),
        (lambda: vit.generate(["a"]), "for language models"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_the_tokenizer_pads_and_cuts():
    case = ALL / "encoders/bert-embedder"
    wanted = json.loads((case / "expected.json").read_text())
    batch = Tokenizer(case)(wanted["probes"][:4])
    for key in ("input_ids", "attention_mask"):
        assert batch[key].reshape(-1).tolist() == wanted["inputs"][key]
    cut = Tokenizer(case)(wanted["probes"][0], max_length=4)["input_ids"]
    assert cut.tolist() == [wanted["ids"][0][:3] + wanted["ids"][0][-1:]]


@pytest.fixture
def talker(tmp_path):
    """A small random model, with a tokenizer and a chat template."""
    rows = ROOT / "examples/demo/about_proa.jsonl"
    keys = dict(continue_training=False, fine_tuning="full", max_steps=1, train_dataset_path=rows)
    proa.train(model_name_or_path=ROOT / "examples/demo/tiny", output_dir=tmp_path, **keys)
    return tmp_path


def greedy_without_a_cache(model, ids, count, stop):
    reply = []
    while len(reply) < count and (token := model([ids + reply])[0, -1].argmax().item()) != stop:
        reply.append(token)
    return reply


@pytest.mark.parametrize("rank", [None, 4])
def test_generation_follows_the_weights(talker, rank):
    model, tokenizer = Model(talker, lora_rank=rank), Tokenizer(talker)
    chat = [dict(role="user", content="Olá")]
    asked = tokenizer.apply_chat_template(chat, add_generation_prompt=True)
    optimizer, seen = proa.optim.AdamW(model, 0.01), []
    for _ in range(2):
        replies = model.generate(
            ["Olá", proa.tensor([7, 8]), chat], max_new_tokens=4, batch_size=2, return_ids=True
        )
        assert replies == [
            greedy_without_a_cache(model, ids, 4, tokenizer.eos_token_id)
            for ids in (asked, [7, 8], asked)
        ]
        seen.append(replies)
        for _ in range(5):
            optimizer.minimize(model.loss, proa.tensor([asked + tokenizer.encode("boat")]))
    assert seen[0] != seen[1]


def test_sampling_is_seeded_and_a_bad_prompt_is_named(talker):
    model = Model(talker)

    def sample(**keys):
        return model.generate(["a", "a"], max_new_tokens=8, temperature=1, raw=True, **keys)

    assert sample(seed=1) == sample(seed=1) != sample(seed=2)
    proa.random.seed(5)
    first, second = sample(), sample()
    proa.random.seed(5)
    assert sample() == first != second and first[0] != first[1]
    with pytest.raises(ValueError, match=r"prompts\[1\]"):
        model.generate(["a", [1.5]])
