"""What transformers makes of image classifiers."""

import json
import shutil

import torch
import transformers
from image_cases import CONFIGS, LABELS, LEARNING_RATE, PHOTOS, STEPS, write_digits
from PIL import Image, ImageOps
from transformers.image_transforms import convert_to_rgb

PROCESSORS = dict(
    resnet=transformers.ConvNextImageProcessorPil, vit=transformers.ViTImageProcessorPil
)


def load(model):
    network = transformers.AutoModelForImageClassification.from_pretrained(model)
    return network, PROCESSORS[network.config.model_type].from_pretrained(model)


def pixels_of(processor, files):
    images = [convert_to_rgb(ImageOps.exif_transpose(Image.open(file))) for file in files]
    return processor(images, return_tensors="pt")["pixel_values"]


@torch.no_grad()
def scores_of(model, files):
    network, processor = load(model)
    return network(pixels_of(processor, files)).logits.softmax(-1).numpy()


def tune(folder, scratch):
    """Gives the losses, and writes the weights."""
    network, processor = load(folder)
    files = sorted(write_digits(scratch).glob("*/*.png"))
    labels = torch.tensor([LABELS.index(file.parent.name) for file in files])
    optimizer = torch.optim.SGD(network.train().parameters(), LEARNING_RATE)
    losses = []
    for _ in range(STEPS):
        loss = network(pixels_of(processor, files), labels=labels).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    network.save_pretrained(scratch)
    shutil.move(scratch / "model.safetensors", folder / "tuned.tensors")
    shutil.rmtree(scratch)
    return losses


def write_case(folder, name, seed):
    torch.manual_seed(seed)
    settings, processing = CONFIGS[name]
    config = transformers.AutoConfig.for_model(**settings, id2label=dict(enumerate(LABELS)))
    config.label2id = {label: index for index, label in enumerate(LABELS)}
    network = transformers.AutoModelForImageClassification.from_config(config)
    # Away from zeros and ones, so that each tensor matters.
    for value in network.state_dict().values():
        if value.is_floating_point():
            value += 0.4 * (torch.rand_like(value) - 0.5)
    network.save_pretrained(folder)
    PROCESSORS[config.model_type](**processing).save_pretrained(folder)
    expected = dict(scores=scores_of(folder, PHOTOS).tolist(), losses=tune(folder, folder / "work"))
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    return folder
