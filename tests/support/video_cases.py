"""Qwen's small models of vision_cases, with a tokenizer and a template that know of video."""

import json
import shutil

from commands import copy, edit_json, read_json
from vision_cases import CLOSING, FIXTURES, IMAGE, OPENING, exchange

FOLDER = FIXTURES / "video"
NAMES = ["qwen2_5_vl", "qwen3_vl"]
VIDEO = IMAGE + 1
# Their names are in another order as numbers than as text.
FRAMES = [f"frame{number}.png" for number in (8, 9, 10, 11, 12)]
QUESTION, FRAMES_PER_SECOND = "what moves?", 0.7

# The text, and for each mark a file, or frames with their rate.
ROWS = [
    (exchange("see <video> and say", "it turns"), [(FRAMES[:4], 2)]),
    (exchange("<image>or<video>", "both"), ["../odd.png", (FRAMES, 0.3)]),
    (exchange("<video><video>?", "two"), [(FRAMES[1:3], 2), (FRAMES[::-1], 25)]),
    (exchange("<image>", "still"), ["../tiny.png"]),
]


def video_model(name, parent):
    case = copy(FIXTURES / name, parent)
    for file in ("tokenizer.json", "chat_template.jinja"):
        shutil.copyfile(FOLDER / file, case / file)
    ids = dict(video_token_id=VIDEO, vision_start_token_id=OPENING, vision_end_token_id=CLOSING)
    edit_json(case / "config.json", **ids)
    settings = read_json(case / "preprocessor_config.json")
    settings.pop("min_pixels", None)
    settings.pop("max_pixels", None)
    most = 300 if name == "qwen2_5_vl" else 800
    settings["size"] = dict(shortest_edge=64, longest_edge=most)
    (case / "video_preprocessor_config.json").write_text(json.dumps(settings))
    return case
