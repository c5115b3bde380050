"""TensorBoard and the Hub's library read what a run reports."""

import pytest
from commands import metrics, succeed
from huggingface_hub import ModelCard
from model_cases import FIXTURES, recipe
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

LLAMA = FIXTURES / "llama"


def test_reports(tmp_path):
    keys = dict(report_to="tensorboard", eval_dataset_path=LLAMA / "rows.jsonl", max_steps=200)
    succeed("train", **recipe(LLAMA, "lora_adamw", tmp_path) | keys)
    events = EventAccumulator(str(tmp_path / "runs")).Reload()
    for tag, key in [("train/loss", "loss"), ("eval/loss", "eval_loss")]:
        wanted = {line["step"]: line[key] for line in metrics(tmp_path, key)}
        assert {event.step: event.value for event in events.Scalars(tag)} == pytest.approx(wanted)
    assert ModelCard.load(tmp_path / "README.md").data.library_name == "peft"
