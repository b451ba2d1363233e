"""Between the loop's transcript, which is in OpenAI's form, and Anthropic's Messages API."""

import json
import re
from collections.abc import Sequence
from typing import Any

from agentfuel.data.conversation import Message

MAX_OUTPUT_TOKENS = 8192

# Later models are served under their short names.
_DATED_IDS = {
    "claude-sonnet-4": "claude-sonnet-4-20250514",
    "claude-opus-4": "claude-opus-4-20250514",
    "claude-3-7-sonnet": "claude-3-7-sonnet-20250219",
    "claude-3-5-haiku": "claude-3-5-haiku-20241022",
}


def api_id(name: str) -> str:
    name = name.replace(".", "-")
    return _DATED_IDS.get(name, name)


def openrouter_id(name: str) -> str:
    """OpenRouter writes versions with a dot, and no date."""
    return re.sub(r"(?<=\d)-(?=\d)", ".", re.sub(r"-(\d{8}|latest|0)$", "", name))


def request(model: str, messages: list[Message], tools: Sequence[dict[str, Any]]) -> dict[str, Any]:
    turns: list[Message] = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if message["role"] != "system" and (blocks := _blocks(message)):
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            else:
                turns.append({"role": role, "content": blocks})
    body = {"model": model, "max_tokens": MAX_OUTPUT_TOKENS, "messages": turns}
    if system := "\n\n".join(message["content"] for message in messages if message["role"] == "system"):
        body["system"] = system
    if tools:
        functions = (tool["function"] for tool in tools)
        body["tools"] = [
            {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]} for f in functions
        ]
    return body


def _blocks(message: Message) -> list[dict[str, Any]]:
    content = message.get("content")
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}]
    blocks = [*message.get("thinking_blocks", ()), *([{"type": "text", "text": content}] if content else ())]
    for call in message.get("tool_calls") or ():
        arguments = json.loads(call["function"]["arguments"] or "{}")
        blocks.append({"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": arguments})
    return blocks


def message_of(reply: Any) -> Message:
    blocks = [block.to_dict() for block in reply.content]
    calls = [
        {
            "id": block["id"],
            "type": "function",
            "function": {"name": block["name"], "arguments": json.dumps(block["input"])},
        }
        for block in blocks
        if block["type"] == "tool_use"
    ]
    # Models that think by default refuse a tool's result unless their thoughts come back with it.
    extras = {"tool_calls": calls, "thinking_blocks": [block for block in blocks if block["type"].endswith("thinking")]}
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    return {"role": "assistant", "content": text or None, **{key: value for key, value in extras.items() if value}}
