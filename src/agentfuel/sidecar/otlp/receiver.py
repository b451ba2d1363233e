"""The two routes, with the answers that the OTLP specification asks for."""

import asyncio
import threading
from collections import Counter

from google.protobuf.message import Message
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agentfuel.data.records import MAX_BATCH_RECORDS
from agentfuel.engine import Engine
from agentfuel.ledger import LedgerError
from agentfuel.sidecar.http import read_body
from agentfuel.sidecar.otlp import wire
from agentfuel.sidecar.otlp.names import tables
from agentfuel.sidecar.otlp.once import TOTAL, Once
from agentfuel.sidecar.otlp.reports import Reader, Report, read_batch, read_event, read_span
from agentfuel.sidecar.otlp.usage import Recorder

# Python's exporter gives up if the wait would pass its timeout, which is 10 s in all by default.
RETRY_AFTER_SECONDS = 2
# A parsed request is many times the size of its body, so few are parsed at once.
AT_ONCE, WAIT_SECONDS = 2, 4


def routes(engine: Engine) -> list[Route]:
    receiver, turns = Receiver(engine), asyncio.Semaphore(AT_ONCE)

    async def take(signal: wire.Signal, reader: Reader, content_type: str, body: bytes) -> Message:
        try:
            await asyncio.wait_for(turns.acquire(), WAIT_SECONDS)
        except TimeoutError:
            raise HTTPException(503, "the sidecar is not keeping up; try again") from None
        try:
            return await run_in_threadpool(receiver.take, signal, reader, content_type, body)
        finally:
            turns.release()

    def route(path: str, signal: wire.Signal, reader: Reader) -> Route:
        async def export(request: Request) -> Response:
            content_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
            try:
                if content_type not in (wire.PROTOBUF, wire.JSON):
                    content_type = wire.JSON
                    raise HTTPException(415, f"Content-Type must be {wire.PROTOBUF} or {wire.JSON}")
                answer = await take(signal, reader, content_type, await read_body(request))
            except HTTPException as error:
                return _respond(Status(message=error.detail), content_type, error.status_code)
            except LedgerError as error:
                return _respond(Status(message=str(error)), content_type, 503)
            return _respond(answer, content_type, 200)

        return Route(path, export, methods=["POST"])

    return [route("/v1/traces", wire.TRACES, read_span), route("/v1/logs", wire.LOGS, read_event)]


def _respond(message: Message, content_type: str, status: int) -> Response:
    headers = {"Retry-After": str(RETRY_AFTER_SECONDS)} if status == 503 else None
    return Response(wire.encode(message, content_type), status, headers, content_type)


class Receiver:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._once = Once()
        self._lock = threading.Lock()
        self._recorder = Recorder(engine.config)

    def take(self, signal: wire.Signal, reader: Reader, content_type: str, body: bytes) -> Message:
        """Commit a request's calls, and give the response. Raises HTTPException or LedgerError."""
        config = self._engine.config
        if self._recorder.config is not config:
            self._recorder = Recorder(config)
        keys = {key for budget in config.budgets for key in (*budget.match, budget.per or "agent")}
        labels = frozenset(config.labels) | keys - {"backend", "model", "agent"}
        reports, refusals = read_batch(wire.decode(signal, content_type, body), reader, tables(labels))
        counted = {trace: self._counted(trace) for trace in {one.trace_id for one in reports if one.kind == "total"}}
        with self._lock:
            reports = self._once.sift(reports, counted)
        refusals = self._commit(reports, refusals)
        if not refusals:
            return signal.response()
        reasons = "; ".join(reason for reason, _ in Counter(refusals).most_common(3))
        return signal.response(partial_success={f"rejected_{signal.items}": len(refusals), "error_message": reasons})

    def _counted(self, trace_id: str) -> list[tuple[str, int]]:
        calls = self._engine.traced(trace_id)
        return [
            (key, int(at.timestamp() * 1e9))
            for key, at, *tokens in calls
            if at and any(tokens) and not key.startswith(TOTAL)
        ]

    def _commit(self, reports: list[Report], refusals: list[str]) -> list[str]:
        """Gives the reason for every refusal: those so far, and those of this step."""
        records, rejections, refusals = [], [], [*refusals]
        for report in reports:
            try:
                records.append(self._recorder.record(report))
            except ValueError as error:
                refusals.append(str(error))
        for first in range(0, len(records), MAX_BATCH_RECORDS):
            receipt = self._engine.ingest(records[first : first + MAX_BATCH_RECORDS])
            rejections += [rejection.error for rejection in receipt.rejected]
        self._engine.reject(len(refusals), refusals[0] if refusals else "")
        return refusals + rejections
