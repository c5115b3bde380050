"""DeepSeek-V3.2 and V4 are tuned and served in their own chat formats."""

import json
import shutil

import pytest
from commands import parse_lines, printed, succeed, write_rows
from deepseek_cases import FIXTURE, INSTRUCTIONS, SCRIPTS, TOOLS, conversation, model_of
from servers import serving
from tiny_chat import memorize, small_model
from tokenize_command import run_tokenize

SCRIPT = f'import os\nos.abort()\nTOOLS_TEMPLATE = """{INSTRUCTIONS}"""\n'


def cases_of(family, thinks):
    cases = parse_lines(FIXTURE.read_text())
    return [case for case in cases if (case["family"], case["thinks"]) == (family, thinks)]


@pytest.mark.parametrize("thinks", [True, False])
@pytest.mark.parametrize("family", SCRIPTS)
def test_a_saved_model_renders_as_the_makers_script(family, thinks, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [dict(instruction="a", output="b")])
    keys = dict(model_name_or_path=model_of(family, tmp_path, SCRIPT), train_dataset_path=rows)
    keys |= dict(fine_tuning="full", continue_training=False, max_steps=1)
    succeed("train", **keys, enable_thinking=thinks, output_dir=tmp_path / "out")
    cases = cases_of(family, thinks)
    found, error = run_tokenize(tmp_path / "out", [conversation(case["seed"]) for case in cases])
    assert error is None
    assert [row["text"] for row in found] == [case["text"] for case in cases]


@pytest.mark.parametrize("family", SCRIPTS)
def test_each_reply_is_trained_with_its_thoughts(family, tmp_path):
    rows = [row for row in map(conversation, range(8)) if not row.pop("add_generation_prompt")]
    keys = dict(train_dataset_path=write_rows(tmp_path / "rows.jsonl", rows), max_seq_len=8192)
    found = printed("data", model_name_or_path=model_of(family, tmp_path), **keys)
    labels = [id for row in found for id in row["labels"] if 0 <= id < 256]
    trained = bytes(labels).decode()
    assert "Ask" not in trained and "result>" not in trained
    for row in rows:
        last = row["messages"][-1]
        assert f"{last['reasoning_content']}</think>{last['content']}" in trained


@pytest.mark.parametrize("family", SCRIPTS)
def test_the_server_reads_thoughts_and_calls(family, tmp_path):
    call = dict(type="function", function=dict(name="tide", arguments=dict(a="7", b=7)))
    prompt = [dict(role="user", content="a")]
    reply = dict(role="assistant", content="", reasoning_content="Hm", tool_calls=[call])
    rows = [dict(messages=[*prompt, reply], tools=TOOLS[:1])]
    first = memorize(model_of(family, tmp_path / "first", SCRIPT), rows, max_steps=1)
    # A small Llama learns the reply sooner.
    shutil.copy(small_model(tmp_path, width=64) / "config.json", first)
    model = first.rename(tmp_path / "llama")
    with serving(memorize(model, rows, learning_rate=0.005)) as server:
        request = dict(messages=prompt, tools=TOOLS[:1], temperature=0, max_tokens=400)
        message = server.ask("/v1/chat/completions", request)[1]["choices"][0]["message"]
    assert message["reasoning_content"] == "Hm"
    assert json.loads(message["tool_calls"][0]["function"]["arguments"]) == dict(a="7", b=7)
