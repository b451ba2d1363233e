"""Requests and canned replies for the call benchmark. The text is the standard library's own documentation."""

import json
import random
from pydoc_data.topics import topics

TEXT = "".join(topics.values())
MODELS = {"openai": "gpt-4o", "anthropic": "claude-haiku-4-5", "ollama": "qwen3"}
rng = random.Random(1)


def prose(length):
    start = rng.randrange(len(TEXT) - length)
    return TEXT[start : start + length]


def conversation(messages, length):
    return [{"role": ("user", "assistant")[n % 2], "content": prose(length)} for n in range(messages)]


def request(sdk, messages, tools, stream):
    body = {"model": MODELS[sdk], "messages": messages, "stream": stream}
    functions = [
        {
            "name": f"tool_{n}",
            "description": prose(200),
            "input_schema" if sdk == "anthropic" else "parameters": {
                "type": "object",
                "properties": {name: {"type": "string", "description": prose(60)} for name in "abc"},
            },
        }
        for n in range(tools)
    ]
    if functions:
        body["tools"] = functions if sdk == "anthropic" else [{"type": "function", "function": f} for f in functions]
    if sdk == "anthropic":
        body["max_tokens"] = 1000
    elif stream and sdk == "openai":
        body["stream_options"] = {"include_usage": True}
    return body


def reply(sdk, input_tokens, stream):
    """The content type, and the body as the chunks in which it arrives."""
    words, model = [prose(5) for _ in range(200)], MODELS[sdk]
    if sdk == "ollama":
        parts = [{"message": {"role": "assistant", "content": word}, "done": False} for word in words]
        end = {**parts[0], "done": True, "done_reason": "stop", "prompt_eval_count": input_tokens, "eval_count": 200}
        lines = [json.dumps({"model": model, **part}).encode() + b"\n" for part in [*parts, end]]
        return ("application/x-ndjson", lines) if stream else ("application/json", lines[-1:])
    whole, events = (_openai if sdk == "openai" else _anthropic)(model, input_tokens, words)
    if not stream:
        return "application/json", [json.dumps(whole).encode()]
    names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
    chunks = [f"{name}data: {json.dumps(event)}\n\n".encode() for name, event in zip(names, events, strict=True)]
    return "text/event-stream", [*chunks, b"data: [DONE]\n\n"] if sdk == "openai" else chunks


def _openai(model, input_tokens, words):
    head = {"id": "chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJKcT", "created": 1, "model": f"{model}-2024-08-06"}
    usage = {"prompt_tokens": input_tokens, "completion_tokens": 200, "total_tokens": input_tokens + 200}
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "".join(words)}}
    choices = [{"index": 0, "finish_reason": None, "delta": {"content": word}} for word in words]
    choices[-1]["finish_reason"] = "stop"
    chunk = {**head, "object": "chat.completion.chunk", "choices": [], "usage": None}
    events = [*({**chunk, "choices": [one]} for one in choices), {**chunk, "usage": usage}]
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, events


def _anthropic(model, input_tokens, words):
    usage = {"input_tokens": input_tokens, "output_tokens": 200}
    head = {"id": "msg_013Zva2CMHLNnXjNJJKqJ2EF", "type": "message", "role": "assistant", "model": model}
    events = [
        {"type": "message_start", "message": {**head, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": w}} for w in words),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    content = [{"type": "text", "text": "".join(words)}]
    return {**head, "content": content, "stop_reason": "end_turn", "usage": usage}, events
