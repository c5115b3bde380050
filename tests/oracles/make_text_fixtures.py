"""Writes tests/fixtures/text from the tokenizers library and transformers' Jinja environment."""

import json
import sys
from pathlib import Path

from tokenizers import AddedToken
from transformers import PreTrainedTokenizerFast

TESTS = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(TESTS / "support"))

from template_cases import CONVERSATIONS  # noqa: E402
from tokenizer_cases import AWKWARD_TEXTS, BASES, variants, vary  # noqa: E402

OUT = TESTS / "fixtures" / "text"

CORPUS = [
    "The ferry leaves the harbour at nine, and it's at the island before noon.",
    "They've sold 1234 tickets; the other ferry sold 345, and there are 12 left...",
    "Người Việt ăn phở ở bến phà.  渡船九点出发。",
    "When is high tide? At noon. And low tide? Around six.\n\n\nThe answer is here.\n\nThe end",
    "user assistant system    user assistant system",
]

MARKERS = ["<|open|>", "<|close|>", "<|user|>", "<|bot|>", "<|tool|>", "<|sealed|>"]

# The generation blocks tell transformers which tokens are trained. Proa gets none of them.
MASKED_TEMPLATES = {
    "newline_after_stop": """
        {%- for m in messages %}{{ '<|open|>' + m.role + '\\n' }}
          {%- if m.role == 'assistant' %}
            {%- generation %}{{ m.content }}
              {{- m.tool_calls | tojson if m.tool_calls }}<|close|>
            {%- endgeneration %}
          {%- else %}{{ m.content }}<|close|>{% endif %}{{ '\\n' }}
        {%- endfor %}{{ '<|open|>assistant\\n' if add_generation_prompt }}""",
    "no_generation_prompt": """
        {{- bos_token }}{% for m in messages %}
          {%- if m.role == 'assistant' %}
            {%- generation %} {{ m.content | trim + eos_token }}{% endgeneration %}
          {%- else %}[{{ m.content }}]{% endif %}
        {%- endfor %}""",
    "header_ends_in_a_space": """
        {%- for m in messages %}{{ m.role + ': ' }}
          {%- if m.role == 'assistant' %}
            {%- generation %}{{ m.content + eos_token }}{% endgeneration %}
          {%- else %}{{ m.content }}{% endif %}{{ '\\n\\n' }}
        {%- endfor %}{{ 'assistant: ' if add_generation_prompt }}""",
    "eos_after_the_last_turn": """
        {%- for m in messages %}
          {%- if m.role == 'assistant' %}<|bot|>
            {%- generation %}{{ m.content }}<|close|>{% endgeneration %}
          {%- else %}<|user|>{{ m.content }}<|close|>{% endif %}
        {%- endfor %}{{ '<|bot|>' if add_generation_prompt else eos_token }}""",
    "two_stop_tokens_and_a_constant_prompt": """
        {%- for m in messages %}
          {%- if m.role == 'assistant' %}<|bot|>
            {%- generation %}{{ m.content }}<|sealed|>{{ eos_token }}{% endgeneration %}
          {%- else %}<|user|>{{ m.content + eos_token }}{% endif %}
        {%- endfor %}<|bot|>""",
}


def write_lines(name, rows):
    lines = (json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in rows)
    (OUT / name).write_text("".join(lines), encoding="utf-8")


def merge_patch(old, new):
    """The JSON merge patch that turns `old` into `new`."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    changed = {key: merge_patch(old.get(key), new[key]) for key in new if old.get(key) != new[key]}
    return changed | {key: None for key in old if key not in new}


def byte_offsets(text, encoding):
    return [len(text[:edge].encode()) for edges in encoding.offsets for edge in edges]


def pipeline_row(name, base_name, base, changes):
    tokenizer = vary(base, changes)
    encodings = [tokenizer.encode(text, add_special_tokens=False) for text in AWKWARD_TEXTS]
    row = {
        "name": name,
        "base": base_name,
        "patch": merge_patch(json.loads(base.to_str()), json.loads(tokenizer.to_str())),
        "size": tokenizer.get_vocab_size(),
        "ids": [encoding.ids for encoding in encodings],
        "framed": tokenizer.encode(AWKWARD_TEXTS[2]).ids,
    }
    if not name.startswith("split_"):
        row["decoded"] = [tokenizer.decode(e.ids, skip_special_tokens=False) for e in encodings]
    if name in ("gpt2", "llama2", "added_tokens", "metaspace_first"):
        row["offsets"] = list(map(byte_offsets, AWKWARD_TEXTS, encodings))
        row["without_special"] = [tokenizer.decode(encoding.ids) for encoding in encodings]
    return row


def snippets():
    """One template a line, with ⏎ for a line feed and ␍ for a carriage return."""
    lines = Path(__file__).with_name("jinja_snippets.txt").read_text(encoding="utf-8").splitlines()
    return [line.replace("⏎", "\n").replace("␍", "\r") for line in lines]


def snippet_row(tokenizer, source):
    messages, tools = CONVERSATIONS["tool_round"]
    try:
        text = tokenizer.apply_chat_template(messages, tools, chat_template=source, tokenize=False)
    except Exception:
        text = None
    return {"source": source, "text": text}


def mask_rows(tokenizer):
    for name, source in MASKED_TEMPLATES.items():
        for conversation in ("system", "two_rounds", "open_round", "awkward", "tool_round"):
            encoded = tokenizer.apply_chat_template(
                *CONVERSATIONS[conversation],
                chat_template=source,
                return_assistant_tokens_mask=True,
            )
            mask = "".join(map(str, encoded["assistant_masks"]))
            yield {
                "template": name,
                "conversation": conversation,
                "ids": encoded["input_ids"],
                "mask": mask,
            }


def main():
    (OUT / "chat").mkdir(parents=True, exist_ok=True)
    bases = {name: make(CORPUS, 120) for name, make in BASES.items()}
    for name, base in bases.items():
        base.save(str(OUT / f"{name}.json"), pretty=False)
    write_lines(
        "pipelines.jsonl",
        (pipeline_row(name, base, bases[base], changes) for name, base, changes in variants()),
    )

    markers = [AddedToken(marker, special=True, normalized=False) for marker in MARKERS]
    llama3 = next(changes for name, _, changes in variants() if name == "llama3")
    chat = vary(bases["byte_level"], llama3 | {"added": markers})
    chat.save(str(OUT / "chat" / "tokenizer.json"), pretty=False)
    roles = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    write_lines("chat/tokenizer_config.json", [roles])

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=chat, **roles)
    write_lines("snippets.jsonl", (snippet_row(tokenizer, source) for source in snippets()))
    write_lines("masks.jsonl", mask_rows(tokenizer))
    inputs = {"texts": AWKWARD_TEXTS, "conversations": CONVERSATIONS, "templates": MASKED_TEMPLATES}
    write_lines("inputs.json", [inputs])


if __name__ == "__main__":
    main()
