"""transformers and PEFT load a reward model, and give the rewards that proa predict does."""

import pytest
import torch
from commands import parse_lines, printed, succeed, write_rows
from judged_cases import FOLDER
from peft import PeftModel
from tiny_chat import memorize, small_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer


@pytest.mark.parametrize("method", ["lora", "full"])
def test_a_language_model_becomes_a_sequence_classifier(method, tmp_path):
    base, out = memorize(small_model(tmp_path), max_steps=5), tmp_path / "out"
    pairs = FOLDER / "chat_pairs.jsonl"
    keys = dict(stage="RM", fine_tuning=method, max_steps=5, learning_rate=0.01)
    succeed("train", model_name_or_path=base, train_dataset_path=pairs, output_dir=out, **keys)
    if method == "lora":
        model = AutoModelForSequenceClassification.from_pretrained(base, num_labels=1)
        model = PeftModel.from_pretrained(model, out)
    else:
        model, report = AutoModelForSequenceClassification.from_pretrained(
            out, output_loading_info=True
        )
        assert not any(report.values())
    chats = [row["prompt"] + row["chosen"] for row in parse_lines(pairs.read_text())]
    inputs = AutoTokenizer.from_pretrained(out).apply_chat_template(
        chats, padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        wanted = model(**inputs).logits[:, 0].tolist()
    rows = write_rows(tmp_path / "chats.jsonl", [dict(messages=chat) for chat in chats])
    assert [row["score"] for row in printed("predict", out, rows)] == pytest.approx(
        wanted, abs=1e-4
    )
