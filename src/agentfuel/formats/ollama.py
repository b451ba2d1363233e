"""Ollama's own API."""

from typing import Any

from agentfuel.formats.reading import Format
from agentfuel.formats.reply import Reply, Tokens, Wire


class _Response(Wire):
    model: str | None = None
    done: bool | None = None
    done_reason: str | None = None
    prompt_eval_count: Tokens = None  # includes the cached part; old servers leave it out on a cache hit
    prompt_eval_cached_count: Tokens = None
    eval_count: Tokens = None
    remote_host: str | None = None
    error: Any = None


def _read(body: _Response) -> Reply:
    reply = Reply(
        model=body.model or None,
        finish_reasons=(body.done_reason,) if body.done_reason else (),
        input_tokens=body.prompt_eval_count,
        output_tokens=body.eval_count,
        cache_read_tokens=body.prompt_eval_cached_count or 0,
        final=body.eval_count is not None or body.prompt_eval_count is not None,
        failed=bool(body.error),
    )
    if body.done_reason in ("load", "unload"):
        reply.input_tokens, reply.output_tokens, reply.final = 0, 0, True
    elif reply.final:
        reply.output_tokens = body.eval_count or 0
    if body.remote_host:
        reply.server = "ollama-cloud"
    elif body.model and (reply.final or body.done is not None):
        reply.server = "ollama"
    return reply


_MARKS = [rb'done":\s*true']

CHAT = Format("ollama-chat", "chat", _Response, _read, _MARKS, rb"content|thinking")
GENERATE = Format("ollama-generate", "text_completion", _Response, _read, _MARKS, rb"response|thinking")
EMBED = Format("ollama-embed", "embeddings", _Response, _read)
