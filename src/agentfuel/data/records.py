"""The records that travel from an application to the sidecar, and the sidecar's answer.

Bounds are checked when a record is decoded, not when one is built. A record with an id counts once however often it
is sent.
"""

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from agentfuel.data.settings import Backend, Budget, Price
from agentfuel.data.snapshot import ContextCategory
from agentfuel.data.usage import CostSource

MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_BATCH_RECORDS = 10_000
MAX_TEXT_LENGTH = 256
MAX_LABELS = 32
MAX_CATEGORIES = 64

Text = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
Name = Annotated[str, Meta(min_length=1, max_length=MAX_TEXT_LENGTH)]
Labels = Annotated[dict[Name, Text], Meta(max_length=MAX_LABELS)]
Count = Annotated[int, Meta(ge=0, le=10**11)]
Dollars = Annotated[float, Meta(ge=0, le=10**6)]
Seconds = Annotated[float, Meta(ge=0, le=10**7)]
Time = Annotated[datetime, Meta(tz=True)]

Outcome = Literal["ok", "error", "overflow", "cancelled"]


class Counts(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The fields of `Usage`, with None for an unknown cost, and the part of the cache writes kept for an hour."""

    input_tokens: Count = 0
    output_tokens: Count = 0
    total_cost_usd: Dollars | None = None
    model_calls: Count = 1
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0
    reasoning_tokens: Count = 0
    unpriced_calls: Count = 0
    cache_write_1h_tokens: Count = 0


class _Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False, tag_field="kind"):
    agent: Text = ""
    labels: Labels = {}


class ContextRecord(_Record, frozen=True, kw_only=True, tag="context"):
    """A `ContextUsage`. A newer snapshot with the same `run_id` replaces the older one, however full that was."""

    backend: Name
    model: Text
    total_tokens: Count
    context_window: Count = 0
    categories: Annotated[tuple[ContextCategory, ...], Meta(max_length=MAX_CATEGORIES)] = ()
    measured: bool = False
    recorded_at: Time | None = None
    id: Name | None = None
    run_id: Text = ""
    truncated: bool = False
    compacted: bool = False


class UsageRecord(_Record, frozen=True, kw_only=True, tag="usage"):
    """One model call, or the sum of several.

    Attributes:
        model: The model asked for, which labels and budgets use.
        response_model: The model that answered, if it has another name. The price table goes by this one.
        provider: A price table id, a self-hosted server's kind, or "unknown". Left out, it follows from the backend.
        cost_source: "estimate" also says that the tokens are estimated, so it stays when a price is applied later.
        span_id: Set only if the span was sampled, since exemplars link to it.
        observer: The library that saw the call, when that is not the sender's own meter. Records of one trace from
            different observers can describe the same call.
        url: Where the call went, if the sender could not know which configured backend is there.
        context: The window at this call, carried along so that it is counted once too.
    """

    id: Name
    backend: Name
    model: Text
    usage: Counts
    at: Time | None = None
    provider: Text | None = None
    response_model: Text | None = None
    cost_source: CostSource | None = None
    outcome: Outcome = "ok"
    duration_seconds: Seconds | None = None
    time_to_first_chunk_seconds: Seconds | None = None
    trace_id: Annotated[str, Meta(max_length=32)] = ""
    span_id: Annotated[str, Meta(max_length=16)] = ""
    response_id: Text = ""
    observer: Text = ""
    url: Text = ""
    context: ContextRecord | None = None


class RunRecord(_Record, frozen=True, kw_only=True, tag="run"):
    """A run's total so far, for gauges only: its calls are counted by their own records.

    A live run has no `outcome`, and is sent again when it changes and every `RUN_HEARTBEAT_SECONDS`. Its last record
    has one, and counts once by `run_id`. `backend` and `model` are those of its latest call.
    """

    run_id: Name
    usage: Counts
    at: Time | None = None
    backend: Text = ""
    model: Text = ""
    outcome: Literal["ok", "error", "cancelled", "budget_exceeded", "max_turns"] | None = None


RUN_HEARTBEAT_SECONDS = 15


class ToolRecord(_Record, frozen=True, kw_only=True, tag="tool"):
    """One tool call."""

    id: Name
    tool: Name
    duration_seconds: Seconds
    at: Time | None = None
    backend: Text = ""
    model: Text = ""
    outcome: Literal["ok", "error", "retry"] = "ok"


class EventRecord(_Record, frozen=True, kw_only=True, tag="event"):
    """Something that happened in an application: a budget refused calls, records were dropped, or the meter failed.

    `budget` is the refusing budget's account name.
    """

    id: Name
    event: Literal["refused", "dropped", "fault"]
    count: Count = 1
    at: Time | None = None
    budget: str = ""


Record = UsageRecord | ContextRecord | RunRecord | ToolRecord | EventRecord


class Rejection(msgspec.Struct, frozen=True):
    """Why the record at `index` of a batch was not taken."""

    index: int
    error: str


class Balance(msgspec.Struct, frozen=True):
    """A budget's present period. `spent_usd` is keyed by `Budget.account`; an account left out has spent nothing."""

    budget: Budget
    spent_usd: dict[str, float]
    period_start: datetime
    period_end: datetime


class Receipt(msgspec.Struct, frozen=True):
    """The answer to a batch, sent after the commit. An empty batch fetches the balances and settings alone."""

    accepted: int = 0
    duplicates: int = 0
    rejected: list[Rejection] = []
    budgets: list[Balance] = []
    prices: tuple[Price, ...] = ()
    backends: dict[str, Backend] = {}
