"""Amazon Bedrock's Converse API. The model is in the request's path, not in the response."""

from typing import Any

from agentfuel.formats.reading import Format
from agentfuel.formats.reply import Reply, Tokens, Wire, served_tier


class _CacheWrite(Wire, rename="camel"):
    ttl: str | None = None
    input_tokens: Tokens = None


class _Usage(Wire, rename="camel"):
    input_tokens: Tokens = None  # leaves out the cache
    output_tokens: Tokens = None
    cache_read_input_tokens: Tokens = None
    cache_write_input_tokens: Tokens = None
    cache_details: list[_CacheWrite] | None = None


class _Tier(Wire):
    type: str | None = None


class _Router(Wire, rename="camel"):
    invoked_model_id: str | None = None


class _Trace(Wire, rename="camel"):
    prompt_router: _Router | None = None


class _Response(Wire, rename="camel"):
    """A response or a stream event. boto3 wraps each event in its name, as in `metadata` and `messageStop`."""

    stop_reason: str | None = None
    usage: _Usage | None = None
    service_tier: _Tier | None = None
    trace: _Trace | None = None
    error: Any = None
    metadata: "_Response | None" = None
    message_stop: "_Response | None" = None


def _read(event: _Response) -> Reply:
    body, reason = event.metadata or event, (event.message_stop or event).stop_reason
    reply = Reply(finish_reasons=(reason,) if reason else (), final=False, failed=bool(event.error))
    if body.trace and body.trace.prompt_router:
        reply.model = body.trace.prompt_router.invoked_model_id
    if (usage := body.usage) and usage.input_tokens is not None:
        reply.cache_read_tokens = usage.cache_read_input_tokens or 0
        reply.cache_write_tokens = usage.cache_write_input_tokens or 0
        reply.cache_write_1h_tokens = sum(one.input_tokens or 0 for one in usage.cache_details or () if one.ttl == "1h")
        reply.input_tokens = usage.input_tokens + reply.cache_read_tokens + reply.cache_write_tokens
        reply.output_tokens, reply.final = usage.output_tokens or 0, True
        reply.tier = served_tier(body.service_tier.type) if body.service_tier else None
    return reply


CONVERSE = Format("bedrock", "chat", _Response, _read, [rb'usage"', rb'stopReason"'], rb"text|input")
