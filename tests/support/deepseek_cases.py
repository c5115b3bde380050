"""Conversations for DeepSeek's chat formats, and a folder whose model has one of those."""

import json
import random

from commands import ROOT, copy, edit_json, read_json

FIXTURE = ROOT / "tests/fixtures/deepseek_chats.jsonl"
SCRIPTS = {"deepseek_v32": "encoding_dsv32.py", "deepseek_v4": "encoding_dsv4.py"}
INSTRUCTIONS = '## Tools\n"<{dsml_token}x>" {thinking_start_token}\n{tool_schemas}\nEnd.\n'
TOOLS = [
    dict(type="function", function=dict(name=name, parameters=dict(type="object", properties={})))
    for name in ("tide", "wind")
]
ARGUMENTS = [{}, dict(port='Brest "é"\n'), dict(days=2, at=[1.5, None], loud=True, tag="7")]


def model_of(family, folder, script=None):
    model = copy(ROOT / "examples/demo/tiny", folder)
    config = read_json(ROOT / "tests/fixtures/models" / family / "config.json")
    (model / "config.json").write_text(json.dumps(config | dict(vocab_size=270, eos_token_id=257)))
    names = {"<|im_start|>": "<｜User｜>", "<|im_end|>": "<｜end▁of▁sentence｜>"}
    for file in ("tokenizer.json", "tokenizer_config.json"):
        text = (model / file).read_text()
        for old, new in names.items():
            text = text.replace(old, new)
        (model / file).write_text(text)
    edit_json(model / "tokenizer_config.json", chat_template=None)
    (model / "chat_template.jinja").unlink(missing_ok=True)
    if script:
        (model / "encoding").mkdir()
        (model / "encoding" / SCRIPTS[family]).write_text(script)
    return model


def conversation(seed):
    """It ends with a prompt or with a reply, and results may come in any order."""
    draw = random.Random(seed)
    has_tools = draw.random() < 0.6
    messages = [dict(role="system", content="Be brief.")] * draw.randint(0, 1)

    def reply(**fields):
        thought = f"Thought {len(messages)}."
        messages.append(dict(role="assistant", reasoning_content=thought) | fields)

    for turn in range(draw.randint(1, 3)):
        messages += [dict(role="user", content=f"Ask {turn}")] * draw.choice([1, 1, 2])
        for step in range(draw.randint(0, 2) if has_tools else 0):
            calls = [
                dict(
                    id=f"{turn}{step}{i}",
                    type="function",
                    function=dict(name="tide", arguments=draw.choice(ARGUMENTS)),
                )
                for i in range(draw.randint(1, 3))
            ]
            reply(content=draw.choice(["", "Wait."]), tool_calls=calls)
            for call in draw.sample(calls, len(calls)):
                messages.append(
                    dict(role="tool", tool_call_id=call["id"], content="R" + call["id"])
                )
        reply(content=f"Answer {turn}")
    is_prompt = draw.random() < 0.5
    row = dict(messages=messages[: -1 if is_prompt else None], add_generation_prompt=is_prompt)
    return row | (dict(tools=TOOLS) if has_tools else {})
