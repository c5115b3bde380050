"""Tool calls that have a tag for each argument, or that come on a channel."""

import json

import jsonschema
import pytest
from openai_client import both_ways, chat, client_of, row, streamed_calls, user
from servers import serving
from tiny_chat import memorize, small_model
from tool_templates import ARGUMENTS, LISTING, TEMPLATES, TYPES, tools

BOUNDED = dict(
    port=dict(type=["string", "integer"], pattern="^[a-c<\n0-9]{1,3}$", minimum=100, maximum=999),
    days=dict(type="array", items=dict(enum=[5, 6]), uniqueItems=True),
    deep=dict(enum=["yes", None]),
)


@pytest.fixture(scope="module", params=TEMPLATES)
def server(request, tmp_path_factory):
    base = small_model(tmp_path_factory.mktemp("model"), width=64)
    source, markers = TEMPLATES[request.param]
    (base / "chat_template.jinja").write_text(LISTING + source)
    call = dict(type="function", function=dict(name="tide", arguments=ARGUMENTS))
    rows = [row("f", "", tool_calls=[call], thinking="Hm"), row("b", "xyz")]
    rows = [each | dict(tools=tools(TYPES)) for each in rows]
    trained = memorize(base, rows, add_special_tokens=markers, learning_rate=0.005)
    with serving(trained, "--name", "tiny") as running:
        yield running


def test_a_call_has_its_arguments_types_and_can_be_sent_back(server):
    choice = both_ways(server, "f", tools=tools(TYPES))
    [call], message = choice.message.tool_calls, choice.message
    assert (call.function.name, json.loads(call.function.arguments)) == ("tide", ARGUMENTS)
    assert (choice.finish_reason, message.content, message.reasoning_content) == (
        "tool_calls",
        None,
        "Hm",
    )
    messages = [*user("f"), message, dict(role="tool", tool_call_id=call.id, content="06:10")]
    reply = client_of(server).chat.completions.create(
        model="tiny", messages=messages, tools=tools(TYPES), max_tokens=1
    )
    assert reply.usage.prompt_tokens > chat(server, "f", tools=tools(TYPES)).usage.total_tokens - 30
    assert both_ways(server, "b", tools=tools(TYPES)).message.content == "xyz"


def test_a_stream_has_a_call_before_its_end(server):
    whole = chat(server, "f", tools=tools(TYPES))
    early = whole.usage.completion_tokens - 10
    chunks = list(chat(server, "f", tools=tools(TYPES), stream=True, max_tokens=early))
    [(name, begun)] = streamed_calls([chunk.choices[0].delta for chunk in chunks])
    assert (name, chunks[-1].choices[0].finish_reason) == ("tide", "length")
    assert begun.startswith('{"port":') and not begun.endswith("}")
    assert whole.choices[0].message.tool_calls[0].function.arguments.startswith(begun)


def test_strict_and_required_calls_follow_their_schema(server):
    strict = tools(BOUNDED, strict=True)
    choices = [both_ways(server, "f", tools=strict)]
    options = dict(tool_choice="required", temperature=50, n=16, seed=0)
    choices += chat(server, "b", tools=strict, **options).choices
    found = [json.loads(each.message.tool_calls[0].function.arguments) for each in choices]
    for arguments in found:
        jsonschema.validate(arguments, strict[0]["function"]["parameters"])
    assert {type(arguments["port"]) for arguments in found} == {str, int}


def test_one_call_of_a_loose_tool_is_as_the_model_writes_it(server):
    [call] = both_ways(
        server, "f", tools=tools(TYPES), parallel_tool_calls=False
    ).message.tool_calls
    assert json.loads(call.function.arguments) == ARGUMENTS


def test_beside_a_format_the_model_answers_in_it_or_calls(server, request):
    wanted = dict(type="json_schema", json_schema=dict(name="x", schema=dict(enum=["xy"])))
    fields = dict(tools=tools(BOUNDED, strict=True), response_format=wanted)
    if request.node.callspec.params["server"] == "channels":
        status, answer = server.ask("/v1/chat/completions", dict(messages=user("f"), **fields))
        assert status == 400 and "no way to call a tool" in answer["error"]["message"]
        return
    choices = chat(server, "f", **fields, temperature=50, n=16, seed=0).choices
    found = {(each.message.content, len(each.message.tool_calls or [])) for each in choices}
    assert found == {('"xy"', 0), (None, 1)}
