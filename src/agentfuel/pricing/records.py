"""The cost of a usage record, which the application and the sidecar must agree on."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import pairwise
from urllib.parse import urlsplit

from agentfuel.data.records import Counts, UsageRecord
from agentfuel.data.settings import Backend, Config
from agentfuel.data.usage import NANO
from agentfuel.formats.reply import Reply
from agentfuel.pricing import table
from agentfuel.pricing.cost import Cost, configured_price, price
from agentfuel.pricing.providers import OLLAMA_CLOUD, SELF_HOSTED, UNKNOWN, provider_for, provider_id


def provider_of(backend: str, backends: Mapping[str, Backend]) -> str:
    """A backend's configured provider, else the one at its configured address, else the one that its name names."""
    described = backends.get(backend)
    if described and described.provider:
        return provider_id(described.provider)
    if described and (found := provider_for(_host(described))) != UNKNOWN:
        return found
    named = provider_id(backend)
    return named if is_known(named) else UNKNOWN


def is_known(provider: str) -> bool:
    return provider in SELF_HOSTED or provider == OLLAMA_CLOUD or table.provider_named(provider) is not None


def _host(backend: Backend | None) -> str:
    return urlsplit(backend.base_url).hostname or "" if backend and backend.base_url else ""


def price_record(record: UsageRecord, config: Config) -> Cost | None:
    """The cost of a record, or None if that is unknown.

    A configured price wins. Otherwise a positive cost stands, and so does a 0 with a `cost_source`. A bare 0 is how
    other programs say "unknown", so the price table has the last word.
    """
    usage = record.usage
    has_tokens = usage.input_tokens or usage.output_tokens
    own = config.prices and configured_price(config.prices, record.backend, record.model, record.response_model)
    stated = usage.total_cost_usd
    if not (own and has_tokens) and (stated or (stated is not None and record.cost_source)):
        return Cost(round(stated * NANO), record.cost_source or "provider")

    described = config.backends.get(record.backend)
    provider = record.provider
    if not provider or (described and (described.provider or provider == UNKNOWN)):
        provider = provider_of(record.backend, config.backends)
    # A configured price has no tiers, so the calls' sum can be priced as it is.
    calls = 1 if own else max(usage.model_calls, 1)
    at, nanousd, cost = record.at or datetime.now(UTC), 0, None
    for reply, times in _even_calls(usage, calls):
        reply.model, reply.final = record.response_model, record.cost_source != "estimate"
        if not has_tokens and record.outcome == "ok":
            reply.input_tokens = reply.output_tokens = None  # a call that worked used some; they were not reported
        where = {"provider": provider, "model": record.model, "backend": record.backend, "host": _host(described)}
        if (cost := price(reply, at=at, prices=config.prices, **where)) is None:
            return None
        nanousd += cost.nanousd * times
    return Cost(nanousd, "estimate") if calls > 1 and nanousd else cost


def _even_calls(usage: Counts, calls: int) -> Iterator[tuple[Reply, int]]:
    """Deal the tokens out to the calls as evenly as whole tokens allow, so that none is lost to rounding."""
    totals = (
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        min(usage.cache_write_1h_tokens, usage.cache_write_tokens),
        usage.reasoning_tokens,
    )
    if calls == 1:
        yield _reply(*totals), 1
        return
    # Deal out parts that do not overlap, or one call could get more cached tokens than input.
    inputs, outputs, reads, writes, hour, thought = totals
    thought = min(thought, outputs)
    parts = (max(inputs - reads - writes, 0), outputs - thought, reads, writes - hour, hour, thought)
    for first, following in pairwise(sorted({0, calls, *(part % calls for part in parts)})):
        plain, said, reads, brief, hour, thought = (part // calls + (first < part % calls) for part in parts)
        yield (
            _reply(plain + reads + brief + hour, said + thought, reads, brief + hour, hour, thought),
            following - first,
        )


def _reply(inputs: int, outputs: int, reads: int, writes: int, hour: int, thought: int) -> Reply:
    return Reply(
        input_tokens=inputs,
        output_tokens=outputs,
        cache_read_tokens=reads,
        cache_write_tokens=writes,
        cache_write_1h_tokens=hour,
        reasoning_tokens=thought,
    )
