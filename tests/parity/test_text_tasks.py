"""Published text encoders give transformers' results, and transformers loads what Proa saves."""

import numpy as np
import pytest
import torch
import transformers
from commands import printed, succeed, write_rows
from text_task_cases import CLASSIFIERS, EMBEDDERS, FIXTURES, ROWS, SENTENCES, TAGGERS, TEXTS

PROSE = [
    *TEXTS,
    "Marta Kowalczyk left Zürich for the United Nations' office in São Paulo.",
    "I didn't expect much, but it's the best thing that I have seen this year 🙂",
    "What a tedious, overlong mess.",
]


def test_sentiment():
    model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    lines = printed("predict", model, *PROSE)
    wanted = transformers.pipeline("text-classification", model)(PROSE, top_k=None)
    for line, labels in zip(lines, wanted, strict=True):
        assert line["labels"] == [pytest.approx(each, abs=1e-5) for each in labels]


def test_entities():
    model = "dslim/bert-base-NER"
    *lines, long = printed("predict", model, *PROSE, "We met Angela Merkel in Paris. " * 150)
    wanted = transformers.pipeline("ner", model, aggregation_strategy="first")(PROSE)
    for line, entities in zip(lines, wanted, strict=True):
        assert [(e["label"], e["start"], e["end"], e["score"]) for e in line["entities"]] == [
            (e["entity_group"], e["start"], e["end"], pytest.approx(e["score"], abs=1e-5))
            for e in entities
        ]
    assert [each["text"] for each in long["entities"]].count("Paris") == 150


def test_embeddings():
    model = "sentence-transformers/all-MiniLM-L6-v2"
    found = [line["embedding"] for line in printed("predict", model, *PROSE)]
    states = transformers.pipeline("feature-extraction", model)(PROSE)
    means = np.array([np.mean(each[0], axis=0) for each in states])
    np.testing.assert_allclose(found, means / np.linalg.norm(means, axis=1)[:, None], atol=1e-5)


@pytest.mark.parametrize("case", CLASSIFIERS + TAGGERS + EMBEDDERS)
def test_transformers_loads_a_new_head(case, tmp_path):
    tags = case in CLASSIFIERS
    data, output = (
        write_rows(tmp_path / "rows.jsonl", SENTENCES if tags else ROWS),
        tmp_path / "out",
    )
    succeed("train", model_name_or_path=FIXTURES / case, train_dataset_path=data, output_dir=output)
    kind = getattr(transformers, f"AutoModelFor{'Token' if tags else 'Sequence'}Classification")
    model, report = kind.from_pretrained(output, output_loading_info=True)
    assert not any(report.values()), report
    assert model.config.architectures == [type(model).__name__]
    (ids,) = printed("tokenize", output, options=dict(input='{"text": "no"}'))
    scores = model(torch.tensor([ids["ids"]])).logits.softmax(-1)[0]
    (line,) = printed("predict", output, "no")
    best = (scores[1] if tags else scores).max(0)
    label = model.config.id2label[best.indices.item()]
    found = [(each["label"], each["score"]) for each in line.get("entities", [line])]
    assert found == [(label.split("-")[-1], pytest.approx(best.values.item(), 1e-5))] * (
        label != "O"
    )
