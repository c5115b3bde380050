"""Chat templates that write a call with tags or on a channel, and a tool for them."""

# Short templates in the manner of GLM-4.5's, Qwen3-Coder's and gpt-oss's.
TURNS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% for c in m.tool_calls %}"
    "CALL{% endfor %}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
EACH = "{% for k, v in c.function.arguments.items() %}"
VALUE = "{{ v if v is string else v | tojson }}"
PAIRED = "<call>{{ c.function.name }}\n" + EACH + "<k>{{ k }}</k>\n<v>" + VALUE + "</v>\n"
NAMED = "<call>\n<f={{ c.function.name }}>\n" + EACH + "<p={{ k }}>\n" + VALUE + "\n</p>\n"
CHANNELS = (
    "{% for m in messages %}<|start|>{{ m.role }}"
    "{% if m.thinking %}<|channel|>analysis<|message|>{{ m.thinking }}<|end|><|start|>assistant"
    "{% endif %}{% if m.tool_calls %}{% set f = m.tool_calls[0].function %} to=functions."
    "{{ f.name }}<|channel|>commentary json<|message|>{{ f.arguments | tojson }}<|call|>"
    "{% elif m.role == 'assistant' %}<|channel|>final<|message|>{{ m.content }}<|im_end|>"
    "{% else %}<|message|>{{ m.content }}<|end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
# Each with its special tokens.
TEMPLATES = dict(
    paired=(
        TURNS.replace("CALL", PAIRED + "{% endfor %}</call>"),
        "<call>,</call>,<k>,</k>,<v>,</v>",
    ),
    named=(TURNS.replace("CALL", NAMED + "{% endfor %}</f>\n</call>"), "<call>,</call>"),
    channels=(CHANNELS, "<|start|>,<|channel|>,<|message|>,<|end|>,<|call|>"),
)
# These templates show only a tool's name and its parameters' names, which keeps prompts short.
LISTING = (
    "{% for t in tools or [] %}{{ t.function.name }}{{ t.function.description }}"
    "{{ t.function.parameters.properties | join }}{% endfor %}"
)
ARGUMENTS = dict(port="7", days=[1, 2], deep=True)
TYPES = dict(port=dict(type="string"), days=dict(type="array"), deep=dict(type="boolean"))


def tools(properties, **more):
    parameters = dict(type="object", properties=properties, required=list(properties))
    return [dict(type="function", function=dict(name="tide", parameters=parameters, **more))]
