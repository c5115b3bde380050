"""Image classifiers and Whisper, small and published, live against transformers."""

import subprocess
from pathlib import Path

import image_cases
import numpy as np
import pytest
import reference_images
import reference_speech
import speech_cases
from commands import GPU, copy, edit_json, printed, succeed
from huggingface_hub import snapshot_download
from image_cases import PHOTOS
from PIL import Image
from sklearn import datasets
from speech_cases import check_transcripts
from transformers import AutoConfig, AutoTokenizer

RESNET, VIT, WHISPER = "microsoft/resnet-50", "google/vit-base-patch16-224", "openai/whisper-tiny"
ENGLISH = "The ship left the harbour at dawn, and the wind carried it far to the west."
DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
CARGO = "water apples salt flour oil fish rice tea sugar beans wine coffee honey"
STORY = " ".join(
    f"On {day} the captain counted {count} barrels of {cargo}, and wrote a long letter home."
    for day, count, cargo in zip(DAYS.split() * 2, range(12, 99, 7), CARGO.split(), strict=False)
)


@pytest.mark.parametrize("name", image_cases.CONFIGS)
def test_small_classifiers(name, tmp_path):
    case = reference_images.write_case(tmp_path / name, name, seed=101)
    image_cases.check_scores(case)
    image_cases.check_training(case, tmp_path)
    tuned = tmp_path / "tuned"
    loaded = reference_images.scores_of(tuned, PHOTOS)
    np.testing.assert_allclose(image_cases.scores_of(tuned, *PHOTOS), loaded, atol=1e-5)


@pytest.mark.parametrize("seed", range(101, 105))
def test_small_whispers(seed, tmp_path):
    check_transcripts(reference_speech.write_case(tmp_path, seed))


def test_on_a_gpu(tmp_path):
    """Here, because building the kernels takes too long for `make test`."""
    image_cases.check_training(image_cases.FIXTURES / "basic", tmp_path, device=GPU)
    image_cases.check_scores(image_cases.FIXTURES / "vit", "--device", GPU)
    check_transcripts(speech_cases.FIXTURES, "--device", GPU)


@pytest.mark.parametrize("model", [RESNET, VIT])
def test_published_classifiers(model):
    files = [*sorted((Path(datasets.__file__).parent / "images").glob("*.jpg")), *PHOTOS]
    labels = AutoConfig.from_pretrained(model).id2label
    lines = printed("predict", model, *files)
    for line, scores in zip(lines, reference_images.scores_of(model, files), strict=True):
        best = np.argsort(-scores)[:5]
        assert [each["label"] for each in line["labels"]] == [labels[id] for id in best]
        np.testing.assert_allclose([each["score"] for each in line["labels"]], scores[best], 1e-3)


@pytest.mark.parametrize(
    "name, voice, text, conversion",
    [
        ("plain.wav", "en", ENGLISH, "-r 16000"),
        ("stereo.mp3", "en", ENGLISH, "-r 44100 -c 2"),
        ("german.ogg", "de", "Guten Morgen, wie geht es Ihnen heute? Das Wetter ist schön.", ""),
        ("long.flac", "en", STORY, "-r 48000"),
    ],
    ids=["wav", "mp3", "german", "long"],
)
def test_published_whisper(name, voice, text, conversion, tmp_path):
    spoken, path = tmp_path / "spoken.wav", tmp_path / name
    subprocess.run(["espeak-ng", "-v", voice, "-s", "140", "-w", spoken, text], check=True)
    subprocess.run(["sox", "-R", spoken, *conversion.split(), path], check=True)
    assert (len(reference_speech.read_sound(path)) > 60 * reference_speech.RATE) == (text == STORY)
    ids = reference_speech.said_in(WHISPER, path)
    expected = AutoTokenizer.from_pretrained(WHISPER).decode(ids, skip_special_tokens=True)
    assert len(expected) > len(text) / 2
    assert printed("predict", WHISPER, path)[0]["text"] == expected


def test_resnet_learns_handwritten_digits(tmp_path):
    """Every fifth image is held out. They have 8 x 8 pixels, so the model takes them at 64 x 64."""
    published = snapshot_download(RESNET, allow_patterns=["*.json", "*.safetensors"])
    model = copy(Path(published), tmp_path)
    edit_json(model / "preprocessor_config.json", size=64)
    digits = datasets.load_digits()
    for index, (image, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        folder = tmp_path / ("train" if index % 5 else "held_out") / str(label)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(image * 255 / 16)).save(folder / f"{index}.png")
    succeed(
        "train",
        model_name_or_path=model,
        train_dataset_path=tmp_path / "train",
        output_dir=tmp_path / "tuned",
        num_train_epochs=4,
        per_device_train_batch_size=32,
        gradient_accumulation_steps=1,
        learning_rate=2e-3,
    )
    files = sorted(tmp_path.glob("held_out/*/*.png"))
    lines = printed("predict", tmp_path / "tuned", *files)
    right = [line["label"] == file.parent.name for line, file in zip(lines, files, strict=True)]
    print(f"{sum(right)} of {len(right)} held-out digits are right")
    assert np.mean(right) > 0.95
