"""Rows with images: every format gives the same example, and faults are named."""

import json
import os
import shutil

import pytest
from commands import ROOT, eval_loss, printed, refusal, run, succeed, write_rows
from digit_images import png_file
from vision_cases import FIXTURES, IMAGE, data_url, exchange, say

MODEL = FIXTURES / "qwen3_vl"
FIRST, SECOND = "odd.png", "tall.jpg"
MARKED = "<image>or <image>?"
PLAIN = dict(messages=exchange(MARKED, "no"), images=[FIRST, SECOND])


def keys_for(rows, folder, **keys):
    path = write_rows(folder / "rows.jsonl", rows)
    return dict(model_name_or_path=MODEL, train_dataset_path=path, media_dir=FIXTURES) | keys


def text(words):
    return dict(type="text", text=words)


def with_parts(first, second, **more):
    return dict(messages=exchange([first, text("or "), second, text("?")], [text("no")]), **more)


def tagged(words, tag="mask"):
    return dict(text=words, tag=tag)


def test_every_format_gives_the_same_example(tmp_path):
    images, part = PLAIN["images"], dict(type="image")
    rows = [
        PLAIN,
        PLAIN | dict(images=json.dumps(images)),
        PLAIN | dict(images=[data_url(FIXTURES / FIRST), dict(path=f"file://{FIXTURES / SECOND}")]),
        PLAIN | dict(images=[f"..\\vision\\{FIRST}", SECOND]),
        with_parts(part | dict(text=None), part, images=images),
        with_parts(part | dict(image=FIRST), dict(type="image_url", image_url=dict(url=SECOND))),
        with_parts(part | dict(path=FIRST), text("<image>"), image=SECOND),
        dict(src=MARKED, tgt="no", images=images),
        dict(instruction=MARKED, output="no", images=images),
        dict(prompt=PLAIN["messages"][:1], completion=PLAIN["messages"][1:], images=images),
        dict(text_info=[tagged("or "), tagged("?"), tagged("no", "no_mask")])
        | dict(image_info=[dict(image_url=x, matched_text_index=i) for i, x in enumerate(images)]),
    ]
    found = printed("data", **keys_for(rows, tmp_path))
    assert found == [found[0]] * len(rows)
    assert [(each["width"], each["height"]) for each in found[0]["images"]] == [(5, 4), (2, 9)]
    assert found[0]["input_ids"].count(IMAGE) == 38
    losses = [
        eval_loss(MODEL, write_rows(tmp_path / "rows.jsonl", each), media_dir=FIXTURES)
        for each in (rows, rows[:1])
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_without_marks_the_images_go_before_the_first_question(tmp_path):
    rows = [PLAIN | dict(messages=exchange(marks + "hi", "no")) for marks in ("", "<image>" * 2)]
    first, second = printed("data", **keys_for(rows, tmp_path))
    assert first == second


def test_llama_factorys_datasets_have_their_images_beside_them(tmp_path):
    turns = [{"from": "human", "value": MARKED}, {"from": "gpt", "value": "no"}]
    write_rows(tmp_path / "mllm.json", [dict(conversations=turns, pictures=PLAIN["images"])])
    entry = dict(file_name="mllm.json", formatting="sharegpt", columns=dict(images="pictures"))
    (tmp_path / "dataset_info.json").write_text(json.dumps(dict(mllm=entry)))
    for name in PLAIN["images"]:
        shutil.copy(FIXTURES / name, tmp_path)
    found = printed("data", model_name_or_path=MODEL, dataset="mllm", dataset_dir=tmp_path)
    assert found == printed("data", **keys_for([PLAIN], tmp_path))


def test_an_image_is_shown_in_short_and_never_trained(tmp_path):
    shown = succeed("data", **keys_for([PLAIN], tmp_path)).stdout
    assert f"<|vision_start|><image of 5 x 4 tokens: {FIXTURES / FIRST}><|vision_end|>or " in shown
    [row] = printed("data", **keys_for([PLAIN], tmp_path, train_on_prompt=True))
    assert row["labels"] == [-100 if each == IMAGE else each for each in row["input_ids"]]


@pytest.mark.parametrize("side", ["left", "right", "both"])
def test_truncation_cuts_text_but_drops_a_row_that_would_lose_an_image(side, tmp_path):
    words = "abcdefghij" * 6
    turns = exchange(words + "<image>", "no") if side == "left" else exchange("<image>", words)
    crowded = dict(messages=exchange("<image>" * 4, "no"), images=[FIRST] * 4)
    rows = [crowded, dict(messages=turns, images=[FIRST])]
    [row] = printed("data", **keys_for(rows, tmp_path, max_seq_len=64, truncation_strategy=side))
    assert len(row["input_ids"]) == 64
    assert row["input_ids"][row["images"][0]["start"] :][:20] == [IMAGE] * 20


def test_the_cache_notices_a_changed_image(tmp_path):
    keys = keys_for([dict(messages=exchange("<image>", "a"), images=["a"])], tmp_path)
    keys |= dict(media_dir=tmp_path, data_cache=tmp_path / "cache")

    def width_of(name):
        shutil.copy2(FIXTURES / name, tmp_path / "a")
        return printed("data", **keys)[0]["images"][0]["width"], [
            entry.inode() for entry in os.scandir(tmp_path / "cache")
        ]

    first = width_of(FIRST)
    assert first == width_of(FIRST)
    assert (first[0], width_of(SECOND)[0]) == (5, 2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (dict(images=[FIRST]), "lists 1 image(s), but its text has 2 place(s)"),
        (dict(images=[FIRST, "lost.png"]), "lost.png: there is no such image file in"),
        (dict(images=[FIRST, "rows.jsonl"]), "rows.jsonl: this is not a JPEG, PNG or WebP"),
        (dict(images=[FIRST, "http://127.0.0.1:1/a.png"]), "images are not downloaded"),
        (dict(images=[FIRST, dict(bytes="abc")]), "images[1] is an object; expected a path"),
        (dict(videos=["a.mp4"]), "lists 1 video(s), but its text has 0 place(s)"),
        (dict(audios=["a.wav"]), "sound is not implemented"),
        (dict(objects=dict(bbox=[[1, 2, 3, 4]])), "boxes are not filled in"),
        (dict(messages=exchange("<image>", "<image>")), "a reply has an image"),
        (dict(messages=exchange(MARKED + "<|image_pad|>", "no")), "image token (46) 3 time(s)"),
        (dict(messages=None, prompt="a", completion="b"), "only a conversation can show"),
    ],
)
def test_a_faulty_row_is_named(change, cause, tmp_path):
    message = refusal("data", **keys_for([PLAIN, PLAIN | change], tmp_path))
    assert "rows.jsonl:2: " in message and cause in message


def test_a_faulty_file_is_named_before_training(tmp_path):
    (tmp_path / "cut.jpg").write_bytes((FIXTURES / SECOND).read_bytes()[:-40])
    (tmp_path / "huge.png").write_bytes(png_file(100_000, 100_000, []))
    for name, cause in [
        ("cut.jpg", "this JPEG image cannot be read"),
        ("huge.png", "the limit is"),
    ]:
        keys = keys_for([PLAIN | dict(images=[FIRST, str(tmp_path / name)])], tmp_path)
        message = refusal("train", **keys, output_dir=tmp_path / "out")
        assert f"rows.jsonl:1: {tmp_path / name}: " in message and cause in message


def test_a_template_or_model_without_images_is_refused(tmp_path):
    template = tmp_path / "blind.jinja"
    texts = "{{ m.content | map(attribute='text') | join }}"
    template.write_text("{% for m in messages %}" + texts + "<|im_end|>{% endfor %}")
    assert "use a chat template" in refusal(
        "data", **keys_for([PLAIN], tmp_path, template=template)
    )
    blind = keys_for([PLAIN], tmp_path, model_name_or_path=ROOT / "examples/demo/tiny")
    assert "only text is read" in refusal("data", **blind)


def test_a_pair_shares_an_image_only_if_both_sides_have_it(tmp_path):
    def side(name):
        return [say("user", [dict(type="image", image=name)]), say("assistant", "a")]

    shutil.copy(FIXTURES / FIRST, tmp_path / "same.png")
    rejected = [side(str(tmp_path / "same.png"))[0], say("assistant", "b")]
    keys = keys_for([dict(chosen=side(FIRST), rejected=rejected)], tmp_path, stage="VL-DPO")
    shown = run("data", **keys).stdout.split("rejected, ")
    assert FIRST in shown[0] and "same.png" in shown[1]
