"""What a response says about its call, whatever the wire format."""

from typing import Annotated

import msgspec

from agentfuel.data.records import Dollars
from agentfuel.data.usage import NANO

Tokens = Annotated[int, msgspec.Meta(ge=0, le=10**10)] | None
"""A count on the wire. A body with one out of range is read as reporting none."""


class Reply(msgspec.Struct, kw_only=True, gc=False):
    """Counts follow `Usage`: input includes the cache, and output includes reasoning. None means not reported.

    Attributes:
        context_tokens: The input of the last pass, when that differs from the billed `input_tokens`.
        call_input_tokens: If these are the counts of several calls, the input of one, which picks long-context rates.
        final: Whether the counts are the provider's last word, rather than what a broken stream had said so far.
        generated_tokens: A rough count of the output seen, filled in only when the counts are not final.
        failed: Whether the body or a stream event reported an error.
        overflow: Whether that error says that the prompt did not fit the window.
        pending: Whether this is a background response that is still to run, and so has no usage yet.
        compacted: Whether the server compacted the conversation during this call.
        server: "ollama", "ollama-cloud", "llama-server" or "vllm", if the response shows that one of those made it.
        stated_cost_nanousd: The cost, if the provider stated it.
        tier: The tier that served the call, such as "flex", "priority", "fast" or "batch". None is the standard one.
        us_only: Whether inference was kept in the United States, which costs more.
        units: Other things with a rate, by the price table's names: parts of the counts above, such as
            `input_audio_tokens`, and uses of server tools, such as `web_searches`.
        passes: If not None, what is billed in place of the counts above: each pass at its own model's rates.
    """

    model: str | None = None
    response_id: str | None = None
    finish_reasons: tuple[str, ...] = ()
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    reasoning_tokens: int = 0
    context_tokens: int | None = None
    call_input_tokens: int | None = None
    final: bool = True
    generated_tokens: int = 0
    failed: bool = False
    overflow: bool = False
    pending: bool = False
    compacted: bool = False
    server: str | None = None
    stated_cost_nanousd: int | None = None
    tier: str | None = None
    us_only: bool = False
    units: dict[str, int] | None = None
    passes: "tuple[Reply, ...] | None" = None


class Wire(msgspec.Struct, gc=False):
    """The part of a provider's JSON that we read. Every field is optional, as servers leave out or null any of them."""


class _CostDetails(Wire):
    upstream_inference_cost: Dollars | None = None


class _ItemisedCost(Wire):
    total_cost: Dollars | None = None


class StatedCost(Wire):
    """The fields in which OpenRouter, xAI and Perplexity put a call's cost, in any format's `usage`."""

    cost: Dollars | _ItemisedCost | None = None
    cost_in_usd_ticks: Annotated[int, msgspec.Meta(ge=0, le=10**16)] | None = None
    cost_details: _CostDetails | None = None
    is_byok: bool | None = None

    def nanousd(self) -> int | None:
        if self.cost_in_usd_ticks is not None:
            return (self.cost_in_usd_ticks + 5) // 10
        cost = self.cost.total_cost if isinstance(self.cost, _ItemisedCost) else self.cost
        if cost is None:
            return None
        if not self.is_byok:
            return round(cost * NANO)
        # With the user's own key, `cost` is only the router's fee, and the upstream provider sends its own invoice.
        upstream = self.cost_details.upstream_inference_cost if self.cost_details else None
        return None if upstream is None else round((cost + upstream) * NANO)


def served_tier(name: str | None) -> str | None:
    """A provider's name for a tier as `Reply.tier`. Capacity that is paid in advance counts at the standard rates."""
    return None if name in _STANDARD_TIERS else name


_STANDARD_TIERS = {None, "", "default", "standard", "auto", "on_demand", "unspecified", "scale", "reserved"}
