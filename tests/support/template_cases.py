"""Conversations for the stored fixtures and for the live comparison."""

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "tides",
            "description": 'Tides at a harbour, such as "Tromsø" <north> & others\' / more.',
            "parameters": {
                "type": "object",
                "properties": {
                    "port": {"type": "string", "description": "Its name", "enum": ["Oban", "港"]},
                    "days": {"type": "array", "items": {"type": "integer"}, "default": [1]},
                    "datum": {"type": ["number", "null"], "minimum": 1e-7, "nullable": True},
                    "boat": {
                        "type": "object",
                        "properties": {"draft": {"type": "number"}, "Keel": {"type": "boolean"}},
                        "required": ["draft"],
                    },
                },
                "required": ["port"],
            },
        },
    },
    {"type": "function", "function": {"name": "clock", "description": "Now", "parameters": {}}},
]
ARGUMENTS = {
    "port": "Tromsø's <b>",
    "days": [1, 2],
    "datum": None,
    "boat": {"draft": 2.0, "K": True},
}


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(name, arguments, number=1):
    function = {"name": name, "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(content, name="tides", number=1):
    return say("tool", content, name=name, tool_call_id=f"call0000{number}")


def parts(text):
    return [{"type": "text", "text": text}]


SYSTEM = say("system", "Be brief.")
ASK, ANSWER = say("user", "When is high tide?"), say("assistant", "At noon.")
ASK_AGAIN, ANSWER_AGAIN = say("user", "And low tide?"), say("assistant", "Around six.")
CALL = say("assistant", "", tool_calls=[call("tides", ARGUMENTS)])

# Each is (messages, tools).
CONVERSATIONS = {
    "question": ([ASK], None),
    "exchange": ([ASK, ANSWER], None),
    "system": ([SYSTEM, ASK, ANSWER], None),
    "two_rounds": ([ASK, ANSWER, ASK_AGAIN, ANSWER_AGAIN], None),
    "open_round": ([SYSTEM, ASK, ANSWER, ASK_AGAIN], None),
    "late_system": ([ASK, ANSWER, SYSTEM, ASK_AGAIN], None),
    "same_speaker": ([ASK, ASK_AGAIN, ANSWER, ANSWER_AGAIN], None),
    "greeting_first": ([SYSTEM, ANSWER, ASK, ANSWER_AGAIN], None),
    "unknown_role": ([say("developer", "Be kind."), ASK, say("narrator", "Later.")], None),
    "awkward": (
        [say("user", " \n«潮»\u2003\t'\"\\ {{ x }}\r\n"), say("assistant", "\n\n🌊 \n")],
        None,
    ),
    "empty": ([say("system", ""), say("user", ""), say("assistant", "")], []),
    "null_fields": ([ASK, say("assistant", "At noon.", tool_calls=None, thinking=None)], None),
    "parts": ([say("user", parts("When?")), say("assistant", parts("At noon."))], None),
    "image": ([say("system", parts("Look.")), say("user", [{"type": "image"}, *parts("?")])], None),
    "reasoning": (
        [
            ASK,
            say("assistant", "At noon.", reasoning_content="The moon is full."),
            ASK_AGAIN,
            say("assistant", "Around six.", thinking="Add six hours."),
        ],
        None,
    ),
    "think_tags": (
        [
            ASK,
            say("assistant", "<think>\nThe moon is full.\n</think>\n\nAt noon."),
            ASK_AGAIN,
            say("assistant", "<think>\nAdd six hours.\n</think>\n\nAround six."),
        ],
        None,
    ),
    "tools_offered": ([SYSTEM, ASK], TOOLS),
    "bare_tools": ([ASK], [tool["function"] for tool in TOOLS]),
    "tool_call": ([ASK, CALL], TOOLS),
    "tool_round": ([SYSTEM, ASK, CALL, result("12:04"), ANSWER, ASK_AGAIN, ANSWER_AGAIN], TOOLS),
    "parallel_calls": (
        [
            ASK,
            say(
                "assistant",
                "Checking.",
                tool_calls=[call("tides", ARGUMENTS), call("clock", {}, 2)],
            ),
            result('{"high": "12:04"}'),
            result("09:00", "clock", 2),
        ],
        TOOLS,
    ),
    "reasoned_call": ([ASK, {**CALL, "reasoning_content": "Look it up."}, result("12:04")], TOOLS),
    "string_arguments": (
        [ASK, say("assistant", "", tool_calls=[call("tides", '{"port": "Oban"}')])],
        TOOLS[:1],
    ),
}
