"""OpenAI's chat, completions, Responses and embeddings, with the dialects of compatible servers."""

import re
from typing import Any

import msgspec

from agentfuel.formats.reading import Format
from agentfuel.formats.reply import Reply, StatedCost, Tokens, Wire, served_tier


class _CacheWrites(Wire):
    ttl_12h_tokens: Tokens = None
    ephemeral_1h_input_tokens: Tokens = None


class _Details(Wire):
    cached_tokens: Tokens = None
    cache_write_tokens: Tokens = None
    cache_write_tokens_details: _CacheWrites | None = None
    cache_creation_token_details: _CacheWrites | None = None  # LiteLLM
    reasoning_tokens: Tokens = None
    audio_tokens: Tokens = None
    image_tokens: Tokens = None


class _Usage(StatedCost):
    prompt_tokens: Tokens = None
    completion_tokens: Tokens = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    input_tokens: Tokens = None
    output_tokens: Tokens = None
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None
    total_tokens: Tokens = None
    num_cached_tokens: Tokens = None  # Mistral
    prompt_cache_hit_tokens: Tokens = None  # DeepSeek
    cached_tokens: Tokens = None  # Moonshot, Together
    reasoning_tokens: Tokens = None  # Together, SGLang
    cache_read_input_tokens: Tokens = None  # gateways in front of Claude
    cache_creation_input_tokens: Tokens = None


_NO_DETAILS = _Details()


def _count(reply: Reply, usage: _Usage | None) -> Reply:
    """Fill in `reply` from a usage object under either API's names."""
    if usage is None:
        return reply
    reply.stated_cost_nanousd = usage.nanousd()
    prompt, total = usage.prompt_tokens or usage.input_tokens or 0, usage.total_tokens or 0
    output = usage.output_tokens if usage.completion_tokens is None else usage.completion_tokens
    if not (prompt or output or total) and reply.stated_cost_nanousd is None:
        return reply  # Servers that do not count send zeros.
    if not prompt and output is None:
        prompt = total  # Some embedding servers give only the total.
    output = output or 0
    given = usage.prompt_tokens_details or usage.input_tokens_details or _NO_DETAILS
    made = usage.completion_tokens_details or usage.output_tokens_details or _NO_DETAILS
    read = given.cached_tokens or usage.num_cached_tokens or usage.prompt_cache_hit_tokens or usage.cached_tokens
    read = read or usage.cache_read_input_tokens or 0
    written = given.cache_write_tokens or usage.cache_creation_input_tokens or 0
    reasoning = made.reasoning_tokens or usage.reasoning_tokens or 0

    # Gateways may leave Claude's cache out of the prompt. xAI and Gemini leave reasoning out of the completion.
    if read + written > prompt or reasoning != total - prompt - output == read + written:
        prompt += read + written
    if (surplus := total - prompt - output) > 0:
        output, reasoning = output + surplus, reasoning or surplus
    elif reasoning > output and not total:
        output += reasoning

    reply.input_tokens, reply.output_tokens, reply.reasoning_tokens = prompt, output, reasoning
    reply.cache_read_tokens, reply.cache_write_tokens, reply.final = read, written, True
    if given.cache_creation_token_details:
        reply.cache_write_1h_tokens = given.cache_creation_token_details.ephemeral_1h_input_tokens or 0
    long_writes = given.cache_write_tokens_details
    if given.audio_tokens or given.image_tokens or made.audio_tokens or made.image_tokens or long_writes:
        reply.units = {
            "input_audio_tokens": given.audio_tokens or 0,
            "input_image_tokens": given.image_tokens or 0,
            "output_audio_tokens": made.audio_tokens or 0,
            "output_image_tokens": made.image_tokens or 0,
            "cache_write_12h_tokens": (long_writes.ttl_12h_tokens or 0) if long_writes else 0,
        }
    return reply


class _Choice(Wire):
    index: int | None = None
    finish_reason: str | None = None
    delta: Wire | None = None
    usage: _Usage | None = None  # Moonshot's streams


class _Groq(Wire):
    usage: _Usage | None = None


class _Timings(Wire):
    cache_n: int | None = None
    prompt_n: int | None = None
    predicted_n: int | None = None


class _Completion(Wire):
    id: str | int | None = None
    model: str | None = None
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    service_tier: str | None = None
    system_fingerprint: str | None = None
    error: Any = None
    x_groq: _Groq | None = None
    timings: _Timings | None = None  # llama-server
    running_usage: bool | None = None

    def __post_init__(self) -> None:
        # Some servers put the counts so far on every chunk.
        if self.usage:
            self.running_usage = bool(self.choices and self.choices[0].delta)


def _read_completion(body: _Completion) -> Reply:
    reasons = [choice.finish_reason for choice in body.choices or () if choice.finish_reason]
    reply = Reply(
        model=body.model or None,
        response_id=str(body.id) if body.id else None,
        finish_reasons=tuple(reasons),
        final=False,
        failed=bool(body.error),
        tier=served_tier(body.service_tier),
    )
    usage = body.usage or (body.x_groq and body.x_groq.usage) or (body.choices[0].usage if body.choices else None)
    if body.timings and body.timings.predicted_n is not None:
        reply.server = "llama-server"
        prompt = max(body.timings.cache_n or 0, 0) + max(body.timings.prompt_n or 0, 0)
        usage = usage or _Usage(
            prompt_tokens=prompt,
            completion_tokens=max(body.timings.predicted_n, 0),
            cached_tokens=max(body.timings.cache_n or 0, 0),
        )
    elif body.system_fingerprint == "fp_ollama":
        reply.server = "ollama"
    elif body.system_fingerprint and body.system_fingerprint.startswith("vllm"):
        reply.server = "vllm"
    _count(reply, usage)
    if body.running_usage and not reasons:
        reply.final = False
    return reply


def _is_usage_only(chunk: _Completion) -> bool:
    return chunk.usage is not None and not chunk.choices and not chunk.error


class _Typed(Wire):
    type: str | None = None


class _Item(_Typed):
    action: _Typed | str | None = None


class _Tool(_Typed):
    model: str | None = None


class _Searches(Wire):
    num_requests: Tokens = None


class _ToolUsage(Wire):
    web_search: _Searches | None = None
    image_gen: _Usage | None = None


class _Incomplete(Wire):
    reason: str | None = None


class _Response(_Typed):
    """A response, or a stream event, which holds one in `response`."""

    id: str | None = None
    model: str | None = None
    status: str | None = None
    background: bool | None = None
    incomplete_details: _Incomplete | None = None
    output: list[_Item] | None = None
    tools: list[_Tool] | None = None
    usage: _Usage | None = None
    tool_usage: _ToolUsage | None = None
    service_tier: str | None = None
    error: Any = None
    response: "_Response | None" = None

    def __post_init__(self) -> None:
        self.error = self.error or (self.response and self.response.error) or self.type == "error" or None


def _read_response(event: _Response) -> Reply:
    body = event.response or event
    kinds = [item.type for item in body.output or ()]
    reason = body.incomplete_details.reason if body.incomplete_details else None
    if body.status == "completed":
        reason = "tool_calls" if "function_call" in kinds else "stop"
    reply = Reply(
        model=body.model or None,
        response_id=body.id,
        finish_reasons=(reason,) if reason else (),
        final=False,
        failed=bool(event.error) or body.status == "failed",
        compacted="compaction" in kinds,
        tier=served_tier(body.service_tier),
    )
    _count(reply, body.usage)
    running = body.status == "queued" or (body.status == "in_progress" and bool(body.background))
    reply.pending = running and not reply.final and not reply.failed
    if body.tool_usage or "web_search_call" in kinds or "file_search_call" in kinds:
        _add_tools(reply, body, body.tool_usage or _ToolUsage())
    return reply


def _add_tools(reply: Reply, body: _Response, used: _ToolUsage) -> None:
    """Hosted tools are billed outside `usage`."""
    items = body.output or ()
    searches = used.web_search.num_requests if used.web_search else None
    if searches is None:
        # Opening a page, or looking in one, is free.
        actions = [item.action for item in items if item.type == "web_search_call"]
        searches = sum(not isinstance(action, _Typed) or action.type == "search" for action in actions)
    if used.image_gen and used.image_gen.output_tokens:
        painter = next((tool.model for tool in body.tools or () if tool.type == "image_generation"), None)
        image = _count(Reply(model=painter or "gpt-image-1"), used.image_gen)
        image.units = image.units or {}
        if used.image_gen.output_tokens_details is None:
            image.units["output_image_tokens"] = used.image_gen.output_tokens
        reply.passes, reply.units = (msgspec.structs.replace(reply), image), None
    lookups = sum(item.type == "file_search_call" for item in items)
    if searches or lookups:
        reply.units = {**(reply.units or {}), "web_searches": searches, "storage_searches": lookups}


def _read_embeddings(body: _Completion) -> Reply:
    reply = _read_completion(body)
    reply.output_tokens = 0
    return reply


_MARKS = (rb'usage":\s*\{', rb'_reason":\s*"')
_CHAT_TEXT = rb"content|reasoning(?:_content)?|arguments|refusal"
_END_BYTES = 2048
_CLOSING = re.compile(b".*?".join(reversed(_MARKS)), re.DOTALL)
_LATER_CHOICE = re.compile(rb'index":\s*[1-9]')


def _skip_deltas(events: bytes) -> int:
    """A stream of one choice ends with its finish reason and its usage, and has nothing else for us."""
    tail = max(0, len(events) - _END_BYTES)
    return tail if _CLOSING.search(events, tail) and not _LATER_CHOICE.search(events, 0, _END_BYTES) else 0


CHAT = Format("openai-chat", "chat", _Completion, _read_completion, _MARKS, _CHAT_TEXT, _is_usage_only, _skip_deltas)
COMPLETIONS = Format(
    "openai-completions", "text_completion", _Completion, _read_completion, _MARKS, rb"text", _is_usage_only
)
RESPONSES = Format("openai-responses", "chat", _Response, _read_response, [rb'response"'], rb"delta")
EMBEDDINGS = Format("openai-embeddings", "embeddings", _Completion, _read_embeddings)
