"""What DeepSeek's own scripts make of a conversation."""

import copy
import importlib.util
import json
import sys
from pathlib import Path


def script_of(family):
    return Path(f"{sys.prefix}-deepseek/vllm/tokenizers/{family}_encoding.py")


def encoder_of(family, instructions=None):
    spec = importlib.util.spec_from_file_location(family, script_of(family))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if instructions:
        module.TOOLS_TEMPLATE = module.TOOLS_SYSTEM_TEMPLATE = instructions

    def encode(row, thinks):
        messages = copy.deepcopy(row["messages"])
        for message in messages:
            message["reasoning"] = message.get("reasoning_content")
            for call in message.get("tool_calls", []):
                call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
        if "tools" in row:
            if messages[0]["role"] != "system":
                messages.insert(0, dict(role="system", content=""))
            messages[0]["tools"] = row["tools"]
        options = dict(add_generation_prompt=row["add_generation_prompt"])
        mode = "thinking" if thinks else "chat"
        return module.encode_messages(messages, mode, **options if family == "deepseek_v32" else {})

    return encode
