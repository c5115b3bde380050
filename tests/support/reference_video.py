"""What transformers computes for the cases of video_cases.

Its video processors need torchvision only to resize, so here Pillow does that.
"""

import math
import re
from types import SimpleNamespace

import numpy as np
import torch
from commands import read_json
from PIL import Image
from reference_vision import function_in, image_processor, load, mean_loss, on_white, rendered
from tokenizers import Tokenizer
from transformers.models.qwen3_vl.processing_qwen3_vl import Qwen3VLProcessor
from video_cases import FOLDER, FRAMES, FRAMES_PER_SECOND, QUESTION, ROWS, VIDEO
from vision_cases import IMAGE, say

PAD, WRAPPED = "<|video_pad|>", "<|vision_start|><|video_pad|><|vision_end|>"


def read_video(case, files, rate):
    """Its patches, its grid, and the text in place of what the template wrote."""
    is_third = case.name == "qwen3_vl"
    module = "{0}/video_processing_{0}".format("qwen3_vl" if is_third else "qwen2_vl")
    resize, patchify = (function_in(module, name) for name in ("smart_resize", "patchify"))
    stills = image_processor(case)
    size = read_json(case / "video_preprocessor_config.json")["size"]
    frames = [Image.open(FOLDER / file) for file in files]
    given = dict(height=frames[0].height, width=frames[0].width, factor=2 * stills.patch_size)
    given |= dict(min_pixels=size["shortest_edge"], max_pixels=size["longest_edge"])
    height, width = resize(**given, **dict(num_frames=len(files)) if is_third else {})
    pixels = np.stack([frame.resize((width, height), Image.BICUBIC) for frame in frames])
    pixels = (pixels / 255 - stills.image_mean) / stills.image_std
    video = torch.tensor(pixels, dtype=torch.float32).permute(0, 3, 1, 2).contiguous()
    patches, *grid = patchify(None, video[None], stills.patch_size, 2, 2)
    if not is_third:
        return patches[0], grid, WRAPPED.replace(PAD, PAD * (math.prod(grid) // 4))
    writer = Qwen3VLProcessor.__new__(Qwen3VLProcessor)
    writer.vision_start_token, writer.vision_end_token = WRAPPED.split(PAD)
    writer.video_token = PAD
    writer.video_processor = SimpleNamespace(merge_size=2, temporal_patch_size=2)
    metadata = SimpleNamespace(fps=rate, frames_indices=list(range(len(files))))
    inputs = dict(video_grid_thw=torch.tensor([grid]), video_metadata=[metadata])
    return patches[0], grid, writer.replace_video_token(inputs, 0)


def encode(case, messages, shown):
    """A model's inputs, and the labels of the last message if that is a reply."""
    clips = [each for each in shown if not isinstance(each, str)]
    videos = [read_video(case, *clip) for clip in clips]
    stills = [on_white(Image.open(FOLDER / each)) for each in shown if each not in clips]
    inputs = dict(image_processor(case)(stills, return_tensors="pt")) if stills else {}
    if videos:
        inputs["pixel_values_videos"] = torch.cat([patches for patches, _, _ in videos])
        inputs["video_grid_thw"] = torch.tensor([grid for _, grid, _ in videos])
        if case.name == "qwen2_5_vl":
            inputs["second_per_grid_ts"] = torch.tensor([2 / rate for _, rate in clips])

    def ids_of(count):
        texts = (text for _, _, text in videos)
        text = re.sub(re.escape(WRAPPED), lambda _: next(texts), rendered(case, messages[:count]))
        cells = iter(inputs["image_grid_thw"].prod(1) // 4 if stills else [])
        ids = Tokenizer.from_file(str(case / "tokenizer.json")).encode(text).ids
        return [each for each in ids for _ in range(next(cells) if each == IMAGE else 1)]

    ids = torch.tensor(ids_of(len(messages)))
    labels = torch.full_like(ids, -100)
    reply = slice(len(ids_of(1)), -1)
    labels[reply] = ids[reply]
    kinds = (ids == IMAGE).int() + 2 * (ids == VIDEO).int()
    return inputs | dict(input_ids=ids[None], mm_token_type_ids=kinds[None]), labels


def figures_of(case):
    model = load(case)
    rows = [encode(case, *row) for row in ROWS]
    loss = mean_loss(model, rows)
    loss.backward()
    norm = torch.nn.utils.get_total_norm([each.grad for each in model.parameters()])
    asked, _ = encode(case, [say("user", "<video>" + QUESTION)], [(FRAMES, FRAMES_PER_SECOND)])
    made = model.generate(
        **asked, max_new_tokens=4, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    likelihoods, reply = torch.cat(made.logits).log_softmax(1).max(1)
    return dict(
        ids=[inputs["input_ids"][0].tolist() for inputs, _ in rows],
        loss=loss.item(),
        grad_norm=norm.item(),
        prompt=asked["input_ids"][0].tolist(),
        reply=reply.tolist(),
        likelihoods=likelihoods.tolist(),
    )
