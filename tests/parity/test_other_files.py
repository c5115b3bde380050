"""What Proa saves from other programs' files loads in transformers. Real files read alike."""

import shutil
import sys

import pytest
import torch
from commands import eval_loss, parse_lines, read_json, succeed, write_rows
from huggingface_hub import hf_hub_download
from model_file_cases import FOLDER, ROWS, SENTENCE, TEXTS, VOCABULARY
from reference_rows import mean_loss
from tokenize_command import run_tokenize
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BitsAndBytesConfig,
    GPT2Config,
    GPT2LMHeadModel,
)

PADDLE = FOLDER / "paddle"
EXPECTED = read_json(PADDLE / "expected.json")


def loaded(kind, folder):
    model, faults = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(faults.values()), faults
    return model


@pytest.mark.parametrize("name", EXPECTED)
def test_transformers_runs_an_export_as_paddlenlp_ran_its_source(name, tmp_path):
    saved = tmp_path / "saved"
    succeed("export", model_name_or_path=PADDLE / name, export_path=saved)
    if isinstance(EXPECTED[name], float):
        found = mean_loss(loaded(AutoModelForCausalLM, saved))
    else:
        inputs = AutoTokenizer.from_pretrained(saved)(SENTENCE, return_tensors="pt")
        logits = loaded(AutoModelForSequenceClassification, saved)(**inputs).logits
        found = logits.softmax(1)[0].tolist()
    assert found == pytest.approx(EXPECTED[name], 1e-4)


@pytest.mark.parametrize("case", parse_lines((FOLDER / "tokenizers/cases.jsonl").read_text()))
def test_a_saved_tokenizer_has_the_same_ids_in_transformers(case, tmp_path):
    source, name, model_type, settings, ids = case
    if model_type not in ("llama", "mistral"):
        pytest.skip("the saved model is a Llama")
    model = shutil.copytree(FOLDER.parent / "models" / model_type, tmp_path / "model")
    shutil.copy(FOLDER / "tokenizers" / source, model / name)
    write_rows(model / "tokenizer_config.json", [settings])
    succeed("export", model_name_or_path=model, export_path=tmp_path / "saved")
    assert AutoTokenizer.from_pretrained(tmp_path / "saved")(TEXTS)["input_ids"] == ids


def test_xlm_robertas_own_sentencepiece_model(tmp_path):
    for name in ("sentencepiece.bpe.model", "config.json"):
        shutil.copy(hf_hub_download("FacebookAI/xlm-roberta-base", name), tmp_path)
    texts = TEXTS + read_json(FOLDER.parent / "text/inputs.json")["texts"]
    rows, fault = run_tokenize(tmp_path, [dict(text=text) for text in texts])
    assert not fault
    wanted = AutoTokenizer.from_pretrained(tmp_path)(texts)["input_ids"]
    assert [row["ids"] for row in rows] == wanted


@pytest.mark.parametrize("kind", ["nf4", "fp4"])
def test_a_model_that_transformers_saved_with_bitsandbytes(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, sys.prefix + "-quantizers"])
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    pytest.importorskip("bitsandbytes")
    sizes = dict(vocab_size=VOCABULARY, n_embd=32, n_head=2, n_layer=1, initializer_range=0.2)
    GPT2LMHeadModel(GPT2Config(**sizes)).save_pretrained(tmp_path / "gpt2")
    settings = dict(load_in_4bit=True, bnb_4bit_quant_type=kind, bnb_4bit_use_double_quant=True)
    model = AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct" if kind == "nf4" else tmp_path / "gpt2",
        quantization_config=BitsAndBytesConfig(**settings),
        dtype=torch.float32,
        device_map="cpu",
    )
    model.save_pretrained(tmp_path / "model")
    rows = write_rows(tmp_path / "rows.jsonl", [dict(input_ids=ids, labels=ids) for ids in ROWS])
    wanted = mean_loss(model)
    assert eval_loss(tmp_path / "model", rows) == pytest.approx(wanted, 1e-4)
