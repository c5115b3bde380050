"""Small image classifiers, and checks of Proa against what transformers made of them."""

import numpy as np
import tensor_files
from commands import ROOT, metrics, printed, read_json, succeed, weights
from digit_images import render_digit

FIXTURES = ROOT / "tests/fixtures/image_classifiers"
LABELS = ["0", "1", "2"]
PHOTOS = [ROOT / "tests/fixtures/vision" / name for name in ("wide.webp", "tall.jpg", "odd.png")]
LEARNING_RATE, STEPS, EACH = 0.02, 2, 2

RESNET = dict(model_type="resnet", embedding_size=8, hidden_sizes=[16, 24])
CROPPING = dict(size=dict(shortest_edge=27), crop_pct=0.8, image_mean=[0.4, 0.5, 0.6])
VIT = dict(model_type="vit", hidden_size=16, intermediate_size=24, num_attention_heads=2)
# A model's config, and its image processor's.
CONFIGS = dict(
    bottleneck=(RESNET | dict(depths=[2, 1]), CROPPING),
    basic=(RESNET | dict(depths=[1, 1], layer_type="basic"), CROPPING),
    vit=(
        VIT | dict(num_hidden_layers=2, image_size=24, patch_size=8),
        dict(size=dict(height=24, width=24)),
    ),
)


def write_digits(folder, each=EACH):
    """A folder for each class."""
    random = np.random.default_rng(0)
    for label in LABELS:
        (folder / label).mkdir(parents=True)
        for index in range(each):
            render_digit(int(label), random, folder / label / f"{index}.png")
    return folder


def scores_of(model, *words):
    """[inputs, labels]"""
    lines = printed("predict", model, *words, "--top-k", len(LABELS))
    by_label = [{each["label"]: each["score"] for each in line["labels"]} for line in lines]
    return np.array([[scores[label] for label in LABELS] for scores in by_label])


def check_scores(case, *words):
    expected = read_json(case / "expected.json")["scores"]
    np.testing.assert_allclose(scores_of(case, *PHOTOS, *words), expected, atol=1e-5)


def recipe(case, folder):
    """Each step takes all the images."""
    return dict(
        model_name_or_path=case,
        train_dataset_path=folder / "digits",
        output_dir=folder / "tuned",
        per_device_train_batch_size=EACH * len(LABELS),
        gradient_accumulation_steps=1,
        max_steps=STEPS,
        optim="sgd",
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        weight_decay=0,
        logging_steps=1,
        augment="false",
    )


def check_training(case, folder, **keys):
    """The losses, and then the weights and running statistics."""
    write_digits(folder / "digits")
    succeed("train", **recipe(case, folder) | keys)
    losses = [line["loss"] for line in metrics(folder / "tuned")]
    np.testing.assert_allclose(losses, read_json(case / "expected.json")["losses"], atol=1e-5)
    expected, actual = tensor_files.load(case / "tuned.tensors"), weights(folder / "tuned")
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        if "num_batches_tracked" not in name:
            np.testing.assert_allclose(actual[name], value, atol=1e-5, err_msg=name)
