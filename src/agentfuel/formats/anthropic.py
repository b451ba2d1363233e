"""Anthropic's Messages API, which Vertex AI, Bedrock and Foundry also serve."""

from typing import Any

import msgspec

from agentfuel.formats.reading import Format, merge
from agentfuel.formats.reply import Reply, StatedCost, Tokens, Wire

# A refusal before any output reports its input, but is not billed in these categories:
# https://platform.claude.com/docs/en/build-with-claude/refusals-and-fallback/pricing
_FREE_REFUSALS = {None, "cyber", "cryptanalysis", "general_harms"}


class _CacheWrites(Wire):
    ephemeral_5m_input_tokens: Tokens = None
    ephemeral_1h_input_tokens: Tokens = None


class _ServerTools(Wire):
    web_search_requests: Tokens = None


class _OutputDetails(Wire):
    thinking_tokens: Tokens = None


class _Usage(StatedCost):
    """A message's usage, or one entry of its `iterations`, which has a `type` and may have a `model`."""

    input_tokens: Tokens = None
    output_tokens: Tokens = None
    cache_read_input_tokens: Tokens = None
    cache_creation_input_tokens: Tokens = None
    cache_creation: _CacheWrites | None = None
    output_tokens_details: _OutputDetails | None = None
    server_tool_use: _ServerTools | None = None
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    iterations: "list[_Usage] | None" = None
    type: str | None = None
    model: str | None = None


class _Refusal(Wire):
    category: str | None = None


class _Block(Wire):
    index: int | None = None
    trigger: _Refusal | None = None  # why a fallback model took over


class _Message(Wire):
    """A message, or a stream event, which holds parts of one in `message`, `delta` and `content_block`."""

    id: str | None = None
    model: str | None = None
    content: list[_Block] | str | None = None
    stop_reason: str | None = None
    stop_details: _Refusal | None = None
    usage: _Usage | None = None
    error: Any = None
    message: "_Message | str | None" = None
    delta: "_Message | None" = None
    index: int | None = None
    content_block: _Block | None = None

    def __post_init__(self) -> None:
        if self.content_block and self.content_block.trigger:
            self.content = [_Block(self.index, self.content_block.trigger)]
        usage = self.usage
        if usage and not (usage.input_tokens or usage.cache_read_input_tokens or usage.cache_creation_input_tokens):
            # Zeros that stand for "not known here" must not replace the counts of `message_start`.
            usage.input_tokens = usage.cache_read_input_tokens = usage.cache_creation_input_tokens = None


def _count(usage: _Usage, model: str | None) -> Reply:
    """One pass. Anthropic's `input_tokens` leaves out the cache."""
    read, written, hourly = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0, 0
    if usage.cache_creation:
        hourly = usage.cache_creation.ephemeral_1h_input_tokens or 0
        written = max(written, hourly + (usage.cache_creation.ephemeral_5m_input_tokens or 0))
    return Reply(
        model=usage.model or model,
        input_tokens=(usage.input_tokens or 0) + read + written or None,
        output_tokens=usage.output_tokens,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=hourly,
        reasoning_tokens=(usage.output_tokens_details.thinking_tokens or 0) if usage.output_tokens_details else 0,
    )


def _read(event: _Message) -> Reply:
    start = event.message if isinstance(event.message, _Message) else event
    end = event.delta or start
    usage = event.usage or start.usage or _Usage()
    if start.usage and start.usage is not usage:
        usage = merge(msgspec.structs.replace(start.usage), usage)
    reply = _count(usage, start.model or None)
    reply.response_id = start.id
    reply.finish_reasons = (end.stop_reason,) if end.stop_reason else ()
    reply.failed = bool(event.error)
    reply.stated_cost_nanousd = usage.nanousd()
    # The "priority" tier is capacity bought in advance, at no other rate.
    reply.tier = "fast" if usage.speed == "fast" else "batch" if usage.service_tier == "batch" else None
    reply.us_only = usage.inference_geo == "us"
    if usage.server_tool_use and usage.server_tool_use.web_search_requests:
        reply.units = {"web_searches": usage.server_tool_use.web_search_requests}

    refused_free = end.stop_reason == "refusal" and (end.stop_details or _Refusal()).category in _FREE_REFUSALS
    if usage.iterations and [entry.type for entry in usage.iterations] != ["message"]:
        triggers = [block.trigger for block in event.content or () if isinstance(block, _Block) and block.trigger]
        _add_iterations(reply, usage.iterations, triggers, refused_free)
    elif refused_free and not reply.output_tokens:
        reply.passes = ()
    # The usage in `message_start` is not the last word; that comes at the top level of `message_delta`.
    reply.final = event.usage is not None and bool(reply.input_tokens or reply.output_tokens)
    return reply


def _add_iterations(reply: Reply, entries: list[_Usage], triggers: list[_Refusal], refused_free: bool) -> None:
    """Sum the passes, since the top level leaves out compaction, advisors and attempts that a model declined."""
    passes = [_count(entry, reply.model) for entry in entries]
    turns = [one for one, entry in zip(passes, entries, strict=True) if entry.type in ("message", "fallback_message")]
    if not turns and reply.input_tokens:
        turns = [msgspec.structs.replace(reply, units=None)]
        passes += turns
    for one, entry in zip(passes, entries, strict=False):
        one.input_tokens, one.output_tokens = one.input_tokens or 0, one.output_tokens or 0
        one.tier = None if reply.tier == "fast" and entry.type == "advisor_message" else reply.tier
        one.us_only = reply.us_only

    # Each model that declined has one fallback block, in order. Only the last model's refusal is in `stop_details`.
    models = dict.fromkeys(turn.model for turn in turns)
    excused = {model for model, why in zip(models, triggers, strict=False) if why.category in _FREE_REFUSALS}
    if turns:
        reply.model, reply.context_tokens = turns[-1].model, turns[-1].input_tokens
    if refused_free:
        excused.add(reply.model)
    reply.passes = tuple(one for one in passes if one.output_tokens or one.model not in excused)
    reply.compacted = any(entry.type == "compaction" for entry in entries)
    reply.input_tokens = sum(one.input_tokens or 0 for one in passes)
    reply.output_tokens = sum(one.output_tokens or 0 for one in passes)
    reply.cache_read_tokens = sum(one.cache_read_tokens for one in passes)
    reply.cache_write_tokens = sum(one.cache_write_tokens for one in passes)
    reply.cache_write_1h_tokens = sum(one.cache_write_1h_tokens for one in passes)


MESSAGES = Format("anthropic", "chat", _Message, _read, [rb'usage"', rb'fallback"'], rb"text|thinking|partial_json")
