"""Images in generate, chat and serve."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from commands import ROOT, parse_lines, refusal, run, succeed
from model_cases import expected
from servers import serving
from vision_cases import (
    CONFIGS,
    FIXTURES,
    QUESTION,
    REPLY_LENGTH,
    SHOWN,
    ask,
    check_generation,
    data_url,
    likelihoods,
)

QWEN = FIXTURES / "qwen3_vl"
URLS = [data_url(FIXTURES / name) for name in SHOWN]


@pytest.fixture(scope="module")
def server():
    with serving(QWEN, "--cache-tokens", 512, "--prefill-chunk", 20) as running:
        yield running


@pytest.mark.parametrize("name", CONFIGS)
def test_the_reply_is_that_of_transformers(name):
    check_generation(FIXTURES / name)


@pytest.mark.parametrize(
    "options", [("--prefill-chunk", 7), ("--speculate", QWEN)], ids=["cut", "draft"]
)
def test_how_the_prompt_is_read_changes_nothing(options):
    check_generation(QWEN, *options)


@pytest.mark.parametrize("name", ["idefics3", "gemma3", "gemma4", "mistral3"])
def test_a_chunk_may_end_within_an_image(name):
    check_generation(FIXTURES / name, "--prefill-chunk", 5)


def test_chat_keeps_its_images_until_it_is_cleared():
    turn = [*(f"/image {FIXTURES / name}" for name in SHOWN), QUESTION]
    typed = dict(input="\n".join([*turn, "and?", "/clear", "hi", "/clear", *turn]))
    result = succeed("chat", QWEN, "--json", "--max-new-tokens", REPLY_LENGTH, options=typed)
    first, second, plain, again = parse_lines(result.stdout)
    assert first["ids"] == again["ids"] == expected(QWEN)["reply"]
    assert second["prompt_ids"][: len(first["prompt_ids"])] == first["prompt_ids"]
    assert len(plain["prompt_ids"]) == 10
    assert run("chat", QWEN, options=dict(input="/image lost.png")).returncode == 2


def test_requests_side_by_side_each_see_their_own_images(server):
    wanted = expected(QWEN)["likelihoods"]
    orders = [URLS, [], URLS[::-1], URLS, URLS[:1], URLS]
    with ThreadPoolExecutor(len(orders)) as pool:
        replies = pool.map(lambda urls: likelihoods(server, urls, REPLY_LENGTH), orders)
    for urls, found in zip(orders, replies, strict=True):
        assert (found == pytest.approx(wanted, abs=1e-4)) == (urls == URLS)


def test_the_cache_tells_images_of_one_size_apart(server):
    def answer(name):
        url = data_url(ROOT / "tests/fixtures/images" / name)
        reply = ask(server, [URLS[0], url, url], max_tokens=1, logprobs=True)[1]
        likelihood = reply["choices"][0]["logprobs"]["content"][0]["logprob"]
        return likelihood, reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    first, other, again = map(answer, ["plain.png", "grey.jpg", "plain.png"])
    assert again[0] == pytest.approx(first[0], abs=1e-5) != other[0]
    assert other[1] < again[1]


def test_the_server_reads_no_file_and_fetches_no_address(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        path = FIXTURES / SHOWN[0]
        for url in (f"http://127.0.0.1:{listener.getsockname()[1]}/", f"file://{path}", str(path)):
            status, reply = ask(server, [url])
            assert status == 400
            assert "content[0].image_url.url: expected a data URL" in reply["error"]["message"]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("urls", "cause"),
    [
        ([URLS[0], URLS[1][:-60]], "messages[0].content[1].image_url.url: this JPEG image cannot"),
        (URLS[:1] * 30, "there is room for 512"),
        (URLS[:1] * 65, "a request may have 64 images"),
    ],
    ids=["cut", "long", "many"],
)
def test_a_faulty_request_is_named(server, urls, cause):
    status, reply = ask(server, urls)
    assert status == 400 and cause in reply["error"]["message"]


def test_what_cannot_take_an_image_says_so():
    words = ["--prompt", "a", "--image", FIXTURES / SHOWN[0]]
    assert "--raw has no place" in refusal("generate", QWEN, *words, "--raw")
    result = run("generate", QWEN, *words, tensor_model_parallel_size=2)
    assert result.returncode == 2 and "not implemented on several ranks" in result.stderr
