"""Calls committed for each CPU-second of a sidecar, over HTTP, beside a bare loop; and the sidecar's memory.

The bare loop has no HTTP. It parses the same bodies and commits their ids to SQLite, as durably as the sidecar does.
"""

import json
import shutil
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import batches
from history import write_history
from table import Row
from workers import serve

ROUNDS, BATCHES = 7, 20


def record_ids(body):
    return [("u" + record["id"],) for record in json.loads(body)["records"]]


def span_ids(body):
    groups = batches.ExportTraceServiceRequest.FromString(body).resource_spans
    spans = (span for group in groups for scope in group.scope_spans for span in scope.spans)
    return [("u" + (span.trace_id + span.span_id).hex(),) for span in spans]


def json_span_ids(body):
    spans = (span for group in json.loads(body)["resourceSpans"] for s in group["scopeSpans"] for span in s["spans"])
    return [("u" + span["traceId"] + span["spanId"],) for span in spans]


KINDS = {
    "plain records": (batches.plain_records, record_ids, "/v1/records", "application/json"),
    "the meter's records": (batches.metered_records, record_ids, "/v1/records", "application/json"),
    "OTLP spans": (batches.spans, span_ids, "/v1/traces", "application/x-protobuf"),
    "OTLP/JSON spans": (batches.json_spans, json_span_ids, "/v1/traces", "application/json"),
}


def race(server, bare, kind):
    """The median calls a CPU-second of each, over alternating rounds."""
    make, ids_of, path, content_type = KINDS[kind]
    ours, theirs, before = [], [], server.total("model_calls_total")
    for _ in range(ROUNDS):
        bodies = [make() for _ in range(BATCHES)]
        started = server.cpu_seconds()
        for body in bodies:
            server.request(path, body, **{"Content-Type": content_type})
        ours.append(server.cpu_seconds() - started)
        started = time.process_time()
        for body in bodies:
            with bare:
                bare.executemany("INSERT OR IGNORE INTO fuel_ids VALUES (?, 0)", ids_of(body))
        theirs.append(time.process_time() - started)
    calls = BATCHES * batches.BATCH
    assert server.total("model_calls_total") - before == ROUNDS * calls
    return calls / statistics.median(ours), calls / statistics.median(theirs)


def ingest_rows(folder, history):
    ledger = Path(folder, "ours.db")
    if history:
        write_history(ledger)
        shutil.copy(ledger, Path(folder, "bare.db"))
    with serve(ledger) as server, closing(sqlite3.connect(Path(folder, "bare.db"))) as bare:
        bare.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "CREATE TABLE IF NOT EXISTS fuel_ids (id TEXT PRIMARY KEY, received INTEGER) WITHOUT ROWID"
        )
        for kind in KINDS:
            ours, theirs = race(server, bare, kind)
            what = f"Ingest of {kind}{', 10 million calls in the ledger' if history else ''}"
            yield Row(what, ours, "the bare loop", theirs, "calls/s", 0.5, at_least=True)


def memory_row(folder):
    with serve(Path(folder, "ours.db")) as server:
        sizes = []
        for calls in (200_000, 1_000_000):
            for _ in range(calls // batches.BATCH):
                server.request("/v1/records", batches.metered_records())
            server.request("/metrics")
            sizes.append(server.megabytes())
    return Row("Sidecar's memory after a million more calls", sizes[1], "after 200,000", sizes[0], "MB", 1.1)


def rows():
    found = []
    for history in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            found += ingest_rows(folder, history)
    with tempfile.TemporaryDirectory() as folder:
        return [*found, memory_row(folder)]
