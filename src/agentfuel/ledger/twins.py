"""Tell when two libraries report the same model call.

Calls of one trace from different observers are one call if their response ids are equal and so is one of their token
counts, or, where an id is lacking, if both counts are. They pair one to one, and the first to arrive is counted.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec

from agentfuel.data.records import UsageRecord
from agentfuel.ledger.database import Database


class Sighting(msgspec.Struct, array_like=True, gc=False):
    """One observer's view of a call. `twin_of` is the id of the record that was counted in its stead."""

    id: str
    at: datetime | None
    input_tokens: int
    output_tokens: int
    response_id: str
    twin_of: str = ""


_encode = msgspec.json.encode
_decode = msgspec.json.Decoder(list[Sighting]).decode


class _Trace:
    """The counted calls of one trace, indexed so that a long trace pairs in linear time."""

    def __init__(self) -> None:
        self._calls: defaultdict[object, list[Sighting]] = defaultdict(list)
        self._seen: set[tuple[str, str]] = set()
        self._passed: defaultdict[tuple[object, str], int] = defaultdict(int)

    def add(self, observer: str, call: Sighting) -> None:
        self._seen.add((call.twin_of or call.id, observer))
        if not call.twin_of:
            tokens = call.input_tokens, call.output_tokens
            self._calls["tokens", tokens, bool(call.response_id)].append(call)
            if call.response_id:
                self._calls["input", call.response_id, call.input_tokens].append(call)
                self._calls["output", call.response_id, call.output_tokens].append(call)

    def twin_of(self, observer: str, call: Sighting) -> str:
        tokens, response = (call.input_tokens, call.output_tokens), call.response_id
        keys: list[object] = [("output", response, tokens[1]), ("input", response, tokens[0])]
        for key in (*(keys if response else [("tokens", tokens, True)]), ("tokens", tokens, False)):
            calls = self._calls.get(key, ())
            for index in range(self._passed[key, observer], len(calls)):
                if (calls[index].id, observer) not in self._seen:
                    return calls[index].id
                self._passed[key, observer] = index + 1
        return ""


def note_calls(database: Database, records: Iterable[UsageRecord], serial: int, today: int) -> set[str]:
    """Store these new, traced calls, and return the ids of those that another observer has reported already."""
    new: defaultdict[tuple[str, str], list[Sighting]] = defaultdict(list)
    for record in records:
        usage = record.usage
        new[record.trace_id, record.observer].append(
            Sighting(record.id, record.at, usage.input_tokens, usage.output_tokens, record.response_id)
        )
    if not new:
        return set()
    twins = set()
    if traces := _shared_traces(database, list(new)):
        for (trace_id, observer), calls in new.items():
            if trace := traces.get(trace_id):
                for call in calls:
                    call.twin_of = trace.twin_of(observer, call)
                    trace.add(observer, call)
                twins.update([call.id for call in calls if call.twin_of])
    rows = [(trace, serial, observer, today, _encode(calls).decode()) for (trace, observer), calls in new.items()]
    database.execute_many("INSERT INTO fuel_traces VALUES (?, ?, ?, ?, ?)", rows)
    return twins


def _shared_traces(database: Database, keys: Sequence[tuple[str, str]]) -> dict[str, _Trace]:
    """Load those of the traces that have more than one observer. Most have one, and cost a look-up only."""
    observers = dict(keys)
    query = f"SELECT DISTINCT trace, observer FROM fuel_traces WHERE trace IN ({database.each})"
    stored = database.execute(query, _encode(list(observers)).decode()).fetchall()
    traces = {trace: _Trace() for trace, observer in (*keys, *stored) if observers[trace] != observer}
    if traces:
        query = f"SELECT trace, observer, calls FROM fuel_traces WHERE trace IN ({database.each}) ORDER BY serial"
        for trace, observer, calls in database.execute(query, _encode(list(traces)).decode()):
            for call in _decode(calls):
                traces[trace].add(observer, call)
    return traces


def calls_of(database: Database, trace_id: str) -> list[Sighting]:
    """The calls of a trace that were counted."""
    rows = database.execute("SELECT calls FROM fuel_traces WHERE trace = ? ORDER BY serial", trace_id)
    return [call for (calls,) in rows for call in _decode(calls) if not call.twin_of]
