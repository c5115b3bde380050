"""The published SmolVLM-256M-Instruct, live against transformers."""

import numpy as np
import pytest
import torch
import transformers
from commands import printed, succeed, write_rows
from huggingface_hub import snapshot_download
from PIL import Image, ImageDraw
from servers import serving
from vision_cases import data_url, exchange, say

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
TILE = 512


@pytest.fixture(scope="module")
def folder():
    return snapshot_download(NAME, allow_patterns=["*.json", "*.txt", "model.safetensors"])


def their_inputs(folder, question, image, **settings):
    images = transformers.Idefics3ImageProcessorPil.from_pretrained(folder, **settings)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    parts = [dict(type="image"), dict(type="text", text=question)]
    text = tokenizer.apply_chat_template(
        [say("user", parts)], add_generation_prompt=True, tokenize=False
    )
    processor = transformers.Idefics3Processor(images, tokenizer, image_seq_len=64)
    return processor(images=[[image]], text=[text], return_tensors="pt")


def test_images_are_split_into_the_same_tiles(folder, tmp_path):
    sizes = [(640, 480), (100, 1500), (512, 512), (4000, 1001), (1000, 251), (30, 59)]
    rows, wanted = [], []
    for index, size in enumerate(sizes):
        image = Image.new("RGB", size)
        image.save(tmp_path / f"{index}.png")
        rows.append(dict(messages=exchange("<image>What?", "Night."), images=[f"{index}.png"]))
        wanted.append(their_inputs(folder, "What?", image)["input_ids"][0].tolist())
    found = printed("data", folder, train_dataset_path=write_rows(tmp_path / "rows.jsonl", rows))
    assert [row["input_ids"][: len(ids)] for row, ids in zip(found, wanted, strict=True)] == wanted


def test_it_describes_an_image_as_transformers_does(folder, tmp_path):
    image = Image.new("RGB", (700, 300), "skyblue")
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, 220, 700, 300), "green")
    pen.ellipse((560, 20, 660, 120), "yellow")
    pen.rectangle((120, 130, 280, 240), "brown")
    pen.polygon([(100, 130), (200, 50), (300, 130)], "red")
    image.save(tmp_path / "house.png")
    question, count = "Describe this image.", 32
    inputs = their_inputs(folder, question, image, size=dict(longest_edge=2 * TILE))
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    [wanted] = model.generate(**inputs, max_new_tokens=count, do_sample=False).tolist()
    words = ["--image", tmp_path / "house.png", "--prompt", question, "--max-new-tokens", count]
    [found] = printed("generate", folder, f"image_max_pixels={(2 * TILE) ** 2}", *words)
    print(found["text"])
    assert found["prompt_ids"] + found["ids"] == wanted


def test_lora_teaches_it_new_names_for_shapes(folder, tmp_path):
    random, names, question = np.random.default_rng(0), ["Dax", "Wug", "Fep"], "Name it."
    rows = []
    for index in range(48):
        image = Image.new("RGB", (128, 128), "white")
        place = (*random.integers(45, 83, 2).tolist(), int(random.integers(25, 42)))
        colour = tuple(random.integers(0, 200, 3).tolist())
        ImageDraw.Draw(image).regular_polygon(place, [3, 4, 40][index % 3], fill=colour)
        image.save(tmp_path / f"{index}.png")
        messages = exchange("<image>" + question, names[index % 3])
        rows.append(dict(messages=messages, images=[f"{index}.png"]))

    def right_answers(model, *keys):
        right = 0
        with serving(model, *keys) as server:
            for index in range(9):
                url = dict(url=data_url(tmp_path / f"{index}.png"))
                parts = [dict(type="image_url", image_url=url), dict(type="text", text=question)]
                body = dict(messages=[say("user", parts)], max_tokens=4)
                reply = server.ask("/v1/chat/completions", body)[1]["choices"][0]["message"]
                right += reply["content"].strip() == names[index % 3]
        return right

    succeed(
        "train",
        model_name_or_path=folder,
        train_dataset_path=write_rows(tmp_path / "rows.jsonl", rows[9:]),
        output_dir=tmp_path / "tuned",
        fine_tuning="lora",
        freeze_config="freeze_vision",
        image_max_pixels=TILE**2,
        learning_rate=2e-3,
        lr_scheduler_type="constant",
        warmup_steps=0,
        per_device_train_batch_size=3,
        random_shuffle=False,
        num_train_epochs=1,
    )
    before = right_answers(folder, f"image_max_pixels={TILE**2}")
    after = right_answers(tmp_path / "tuned")
    print(f"of 9 held-out shapes, {before} before and {after} after")
    assert before <= 3 and after >= 8
