"""ONNX Runtime runs the exports of published models to transformers' outputs."""

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from commands import succeed
from image_cases import PHOTOS
from PIL import Image
from text_task_cases import TEXTS


def check_export(name, inputs, wanted, folder):
    succeed("export", model_name_or_path=name, export_format="onnx", export_path=folder)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    feed = {each.name: inputs[each.name].numpy() for each in session.get_inputs()}
    np.testing.assert_allclose(session.run(None, feed)[0], wanted.detach(), atol=2e-4)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "ForSequenceClassification"),
        ("dslim/bert-base-NER", "ForTokenClassification"),
        ("sentence-transformers/all-MiniLM-L6-v2", ""),
    ],
)
def test_text(name, kind, tmp_path):
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        TEXTS, padding=True, return_tensors="pt"
    )
    wanted = getattr(transformers, f"AutoModel{kind}").from_pretrained(name)(**inputs)[0]
    if not kind:
        wanted = torch.nn.functional.normalize(
            (wanted * inputs["attention_mask"][..., None]).sum(1)
        )
    check_export(name, inputs, wanted, tmp_path)


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_images(name, tmp_path):
    photos = [Image.open(path).convert("RGB") for path in PHOTOS]
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(photos, return_tensors="pt")
    wanted = transformers.AutoModelForImageClassification.from_pretrained(name)(**inputs).logits
    check_export(name, inputs, wanted, tmp_path)
