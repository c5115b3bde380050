"""Videos, as lists of frames, give the stored results of transformers."""

import numpy as np
import pytest
from commands import metrics, printed, read_json, refusal, succeed, write_rows
from model_cases import TOLERANCE, assert_close
from servers import serving
from video_cases import FOLDER, FRAMES, FRAMES_PER_SECOND, NAMES, QUESTION, ROWS, video_model
from vision_cases import FIXTURES, RUNS, data_url, exchange, say


@pytest.fixture(params=NAMES)
def case(request, tmp_path):
    return video_model(request.param, tmp_path)


def wanted(case):
    return read_json(FOLDER / f"{case.name}.json")


def keys_for(case, rows):
    file = write_rows(case.parent / "rows.jsonl", rows)
    return dict(model_name_or_path=case, train_dataset_path=file, media_dir=FOLDER)


def listed(messages, shown):
    """As LLaMA-Factory and ms-swift have it, unless a video has a rate of its own."""
    clips = [each for each in shown if not isinstance(each, str)]
    videos = [files if rate == 2 else dict(video=files, fps=rate) for files, rate in clips]
    return dict(messages=messages, images=[s for s in shown if s not in clips], videos=videos)


def test_a_training_step(case):
    keys = keys_for(case, [listed(*row) for row in ROWS])
    # The second reading is from the token cache.
    assert [row["input_ids"] for row in printed("data", **keys)] == wanted(case)["ids"]
    succeed("train", **RUNS["full"] | keys | dict(output_dir=case.parent / "out", max_steps=1))
    for key in ("loss", "grad_norm"):
        assert_close(metrics(case.parent / "out")[0][key], wanted(case)[key])


def test_a_part_and_a_row_without_marks(case):
    video = dict(type="video", video=FRAMES, fps=FRAMES_PER_SECOND)
    part = dict(messages=exchange([video, dict(type="text", text=QUESTION)], "no"))
    unmarked = dict(messages=exchange(QUESTION, "no"), videos=[video])
    single = dict(Messages=exchange("<video>" + QUESTION, "no"), Video=video)
    prompt = wanted(case)["prompt"]
    for row in printed("data", **keys_for(case, [part, unmarked, single])):
        assert row["input_ids"][: len(prompt)] == prompt


def test_the_reply_is_that_of_transformers(case):
    words = ["--video", FOLDER, "--fps", FRAMES_PER_SECOND, "--prompt", QUESTION]
    [found] = printed("generate", case, *words, "--max-new-tokens", 4, "--prefill-chunk", 9)
    assert (found["prompt_ids"], found["ids"]) == (wanted(case)["prompt"], wanted(case)["reply"])

    def ask(server, **video):
        parts = [dict(type="video", **video), dict(type="text", text=QUESTION)]
        body = dict(messages=[say("user", parts)], max_tokens=4, logprobs=True)
        return server.ask("/v1/chat/completions", body)[1]

    with serving(case) as server:
        urls = [data_url(FOLDER / name) for name in FRAMES]
        ask(server, video=urls[:1] + urls[:-1], fps=FRAMES_PER_SECOND)  # Only a frame is shared.
        [choice] = ask(server, video=urls, fps=FRAMES_PER_SECOND)["choices"]
        assert "a list of frames" in ask(server, video=urls[0])["error"]["message"]
        assert "video[0]" in ask(server, video=[str(FOLDER / FRAMES[0])])["error"]["message"]
    found = [token["logprob"] for token in choice["logprobs"]["content"]]
    np.testing.assert_allclose(found, wanted(case)["likelihoods"], atol=TOLERANCE)


@pytest.mark.parametrize(
    ("videos", "cause"),
    [
        (["a.mp4"], "a list of frames, as video files are not decoded"),
        ([[]], "a list of frames"),
        ([FRAMES, FRAMES], "lists 2 video(s), but its text has 1 place(s)"),
        ([[FRAMES[0], "lost.png"]], "lost.png: there is no such image file"),
        ([dict(video=FRAMES, fps=0)], "fps is 0"),
        ([dict(video=FRAMES, fps="2")], "expected a number"),
    ],
)
def test_a_faulty_video_is_named(videos, cause, tmp_path):
    row = dict(messages=exchange("<video>", "no"), videos=videos)
    message = refusal("data", **keys_for(video_model(NAMES[0], tmp_path), [row]))
    assert "rows.jsonl:1: " in message and cause in message


def test_other_families_refuse_a_video():
    words = [FIXTURES / "idefics3", "--prompt", QUESTION, "--video"]
    assert "video is not implemented for this model" in refusal("generate", *words, FOLDER)
    assert "a folder of frames" in refusal("generate", *words, FOLDER / FRAMES[0])
