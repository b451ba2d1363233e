"""The cost of a usage record, which the application and the sidecar must agree on."""

from datetime import UTC, datetime
from functools import lru_cache

from msgspec.structs import replace

from agentfuel.data.records import MAX_TEXT_LENGTH, ContextRecord, UsageRecord
from agentfuel.data.settings import Config, Price
from agentfuel.data.snapshot import FREE_SPACE, ContextCategory
from agentfuel.data.usage import NANO
from agentfuel.formats.reply import Reply
from agentfuel.pricing.backends import Address, Serving, backend_at, provider_of, serving
from agentfuel.pricing.cost import Cost, configured_price, price
from agentfuel.pricing.providers import UNKNOWN


class _Terms:
    """What one configuration says about a backend and a model. Working that out costs more than the pricing."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.of = lru_cache(maxsize=4096)(self._find)
        self.at = lru_cache(maxsize=1024)(self._find_backend)

    def _find(
        self, backend: str, provider: str | None, model: str, answered: str | None
    ) -> tuple[tuple[Price, ...], str, str]:
        config = self.config
        own, described = configured_price(config.prices, backend, model, answered), config.backends.get(backend)
        if not provider or (described and (described.provider or provider == UNKNOWN)):
            provider = provider_of(backend, config.backends)
        return (own,) if own else (), provider, Address.of(described.base_url if described else None).host

    def _find_backend(self, url: str, model: str, provider: str | None) -> Serving | None:
        try:
            address = Address.of(url)
        except ValueError:
            return None
        backend = backend_at(address, self.config.backends)
        return serving(self.config.backends, address, model, backend, stated=None, seen=provider) if backend else None


_latest = _Terms(Config())


def _terms(config: Config) -> _Terms:
    global _latest
    if (terms := _latest).config is not config:
        terms = _latest = _Terms(config)
    return terms


def at_its_backend(record: UsageRecord, config: Config) -> UsageRecord:
    """The record as its sender would have made it, had it known of the configured backend at its `url`."""
    url = record.url[:MAX_TEXT_LENGTH] if isinstance(record.url, str) else ""
    if not (served := _terms(config).at(url, record.model, record.provider)):
        return record
    usage, context = record.usage, record.context and _in_backend(record.context, served)
    if served.provider != record.provider and record.cost_source in ("table", "estimate"):
        usage = replace(usage, total_cost_usd=None)  # it is from another provider's price list
    return replace(record, backend=served.backend, provider=served.provider, usage=usage, context=context)


def _in_backend(context: ContextRecord, served: Serving) -> ContextRecord:
    if served.window and context.categories:
        free = ContextCategory(FREE_SPACE, max(0, served.window - context.total_tokens))
        context = replace(context, categories=(*(row for row in context.categories if row.kind != "free"), free))
    window = served.window or context.context_window or served.listed_window
    return replace(context, backend=served.backend, context_window=window)


def price_record(record: UsageRecord, config: Config) -> Cost | None:
    """The cost of a record, or None if that is unknown.

    A configured price wins. Otherwise a positive cost stands, and so does a 0 with a `cost_source`. A bare 0 is how
    other programs say "unknown", so the price table has the last word.
    """
    usage, source = record.usage, record.cost_source
    stated = usage.total_cost_usd if usage.total_cost_usd or source else None
    if stated is not None and not config.prices:
        return Cost(round(stated * NANO), source or "provider")
    backend, model = record.backend, record.model
    own, provider, host = _terms(config).of(backend, record.provider, model, record.response_model)
    has_tokens = usage.input_tokens or usage.output_tokens
    if stated is not None and not (own and has_tokens):
        return Cost(round(stated * NANO), source or "provider")

    reply = Reply(
        model=record.response_model,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=usage.cache_write_1h_tokens,
        reasoning_tokens=usage.reasoning_tokens,
        call_input_tokens=-(-usage.input_tokens // max(usage.model_calls, 1)),
        final=source != "estimate",
    )
    if not has_tokens and record.outcome == "ok":
        reply.input_tokens = reply.output_tokens = None  # a call that worked used some; they were not reported
    at = record.at or datetime.now(UTC)
    cost = price(reply, provider=provider, model=model, at=at, prices=own, backend=backend, host=host)
    # A configured price has neither tiers nor fees, so it is exact for any number of calls.
    if not (cost and cost.nanousd) or own or usage.model_calls <= 1:
        return cost
    # Some models charge a fee for each request, and `cost` has it only once.
    empty = Reply(model=reply.model, input_tokens=0, output_tokens=0, call_input_tokens=reply.call_input_tokens)
    fee = price(empty, provider=provider, model=model, at=at, host=host)
    return Cost(cost.nanousd + (usage.model_calls - 1) * (fee.nanousd if fee else 0), "estimate")
