"""Requests for the context tracker, with a stand-in tokenizer that makes a token of each word and mark."""

import json
import random
import re

from agentfuel.formats.prompt import read_prompt

SENTENCE = "the order was sent from our north store and should reach your address within three working days"
SCHEMA = {"type": "object", "properties": {"order": {"type": "string", "description": "The number on the receipt."}}}
FUNCTIONS = [
    {"name": f"{verb}_order", "description": f"Use this to {verb} an order.", "parameters": SCHEMA}
    for verb in ("find", "cancel", "refund", "repeat")
]
TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]


def prose(words, seed=0):
    return " ".join(random.Random(f"{words} {seed}").choices(SENTENCE.split(), k=words))


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def turns(count, seed=0, words=60):
    """A transcript in which the user has spoken `count` times. A longer one starts with the shorter ones."""
    return [say(("user", "assistant")[at % 2], prose(words, f"{seed} {at}")) for at in range(2 * count - 1)]


def tokens(*messages):
    return sum(4 + len(re.findall(r"\w+|\S", message["content"])) for message in messages)


def split(tracker, request, total, format_name="openai-chat", *, provider=None, model="house", **more):
    provider = provider or getattr(tracker, "provider", "unknown")
    prompt = read_prompt(format_name, json.dumps(request).encode())
    return tracker.split(prompt, provider=provider, model=model, total_tokens=total, **more)


def chat(tracker, messages, total=None, **more):
    """Split a call without tools. The server reads all of it, unless a total is given."""
    return split(tracker, {"messages": messages}, tokens(*messages) if total is None else total, **more)
