"""The cost of a usage record, which the application and the sidecar must agree on."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from itertools import pairwise

from agentfuel.data.records import Counts, UsageRecord
from agentfuel.data.settings import Config, Price
from agentfuel.data.usage import NANO
from agentfuel.formats.reply import Reply
from agentfuel.pricing.backends import Address, provider_of
from agentfuel.pricing.cost import Cost, configured_price, price
from agentfuel.pricing.providers import UNKNOWN


class _Terms:
    """What one configuration says about a backend and a model. Working that out costs more than the pricing."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.of = lru_cache(maxsize=4096)(self._find)

    def _find(
        self, backend: str, provider: str | None, model: str, answered: str | None
    ) -> tuple[tuple[Price, ...], str, str]:
        config = self.config
        own, described = configured_price(config.prices, backend, model, answered), config.backends.get(backend)
        if not provider or (described and (described.provider or provider == UNKNOWN)):
            provider = provider_of(backend, config.backends)
        return (own,) if own else (), provider, Address.of(described.base_url if described else None).host


_latest = _Terms(Config())


def price_record(record: UsageRecord, config: Config) -> Cost | None:
    """The cost of a record, or None if that is unknown.

    A configured price wins. Otherwise a positive cost stands, and so does a 0 with a `cost_source`. A bare 0 is how
    other programs say "unknown", so the price table has the last word.
    """
    global _latest
    usage, source = record.usage, record.cost_source
    stated = usage.total_cost_usd if usage.total_cost_usd or source else None
    if stated is not None and not config.prices:
        return Cost(round(stated * NANO), source or "provider")
    if (terms := _latest).config is not config:
        terms = _latest = _Terms(config)
    backend, model = record.backend, record.model
    own, provider, host = terms.of(backend, record.provider, model, record.response_model)
    has_tokens = usage.input_tokens or usage.output_tokens
    if stated is not None and not (own and has_tokens):
        return Cost(round(stated * NANO), source or "provider")

    # A configured price has no tiers, so the calls' sum can be priced as it is.
    several = usage.model_calls > 1 and not own
    at, nanousd, cost = record.at or datetime.now(UTC), 0, None
    for one, times in _even_calls(usage) if several else ((usage, 1),):
        reply = Reply(
            model=record.response_model,
            input_tokens=one.input_tokens,
            output_tokens=one.output_tokens,
            cache_read_tokens=one.cache_read_tokens,
            cache_write_tokens=one.cache_write_tokens,
            cache_write_1h_tokens=min(one.cache_write_1h_tokens, one.cache_write_tokens),
            reasoning_tokens=one.reasoning_tokens,
            final=source != "estimate",
        )
        if not has_tokens and record.outcome == "ok":
            reply.input_tokens = reply.output_tokens = None  # a call that worked used some; they were not reported
        cost = price(reply, provider=provider, model=model, at=at, prices=own, backend=backend, host=host)
        if cost is None:
            return None
        nanousd += cost.nanousd * times
    return Cost(nanousd, "estimate") if several and nanousd else cost


def _even_calls(usage: Counts) -> Iterator[tuple[Counts, int]]:
    """Deal the tokens out to the calls as evenly as whole tokens allow, so that none is lost to rounding."""
    calls, reads, writes = usage.model_calls, usage.cache_read_tokens, usage.cache_write_tokens
    hour, thought = min(usage.cache_write_1h_tokens, writes), min(usage.reasoning_tokens, usage.output_tokens)
    # The parts must not overlap, or one call could get more cached tokens than input.
    plain = max(usage.input_tokens - reads - writes, 0)
    parts = (plain, usage.output_tokens - thought, reads, writes - hour, hour, thought)
    for first, following in pairwise(sorted({0, calls, *(part % calls for part in parts)})):
        plain, said, reads, brief, hour, thought = (part // calls + (first < part % calls) for part in parts)
        one = Counts(
            input_tokens=plain + reads + brief + hour,
            output_tokens=said + thought,
            cache_read_tokens=reads,
            cache_write_tokens=brief + hour,
            cache_write_1h_tokens=hour,
            reasoning_tokens=thought,
        )
        yield one, following - first
