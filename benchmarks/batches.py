"""Request bodies for the sidecar: calls of 20 agents, in runs of 10, each call with a new id."""

import base64
import itertools
import json
import random
import time
from datetime import UTC, datetime

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

BATCH = 500
AGENTS = 20
_chance, _serial = random.Random(1), itertools.count()


def _calls():
    for run in range(BATCH // 10):
        trace, agent = _chance.randbytes(16), run % AGENTS
        for _ in range(10):
            yield trace, _chance.randbytes(8), f"agent-{agent}", f"team-{agent % 4}", _chance.randrange(100, 9000)


def _plain(agent, team, tokens):
    usage = {"input_tokens": tokens, "output_tokens": 38, "total_cost_usd": tokens * 2.5e-6, "model_calls": 1}
    names = {"backend": "openai", "model": "gpt-4o", "agent": agent, "labels": {"team": team}}
    return {"kind": "usage", "id": _chance.randbytes(16).hex(), "at": _now(), **names, "usage": usage}


def _now():
    return datetime.now(UTC).isoformat()


def _body(records):
    return json.dumps({"records": records}, separators=(",", ":")).encode()


def plain_records():
    """As in the HTTP API's example, with random ids."""
    return _body([_plain(agent, team, tokens) for _, _, agent, team, tokens in _calls()])


def metered_records():
    """As the meter sends them: with a trace, a duration and a context snapshot, and ids that rise with time."""
    records = []
    for trace, span, agent, team, tokens in _calls():
        record = _plain(agent, team, tokens)
        rows = {"System prompt": 50, "Tools": 40, "Messages": tokens - 90, "Free space": 128_000 - tokens}
        context = {key: record[key] for key in ("backend", "model", "agent", "labels")}
        context |= {"kind": "context", "total_tokens": tokens, "context_window": 128_000, "run_id": trace.hex()}
        context |= {"recorded_at": _now(), "categories": [{"name": n, "tokens": t} for n, t in rows.items()]}
        record |= {"id": f"{time.time_ns() // 1000:x}-bench-{next(_serial):x}", "provider": "openai"}
        record |= {"trace_id": trace.hex(), "span_id": span.hex(), "response_id": f"chatcmpl-{span.hex()}"}
        records.append(record | {"cost_source": "table", "duration_seconds": tokens / 1000, "context": context})
    return _body(records)


def spans():
    """As the official OpenAI instrumentation makes them."""
    request = ExportTraceServiceRequest()
    scope = request.resource_spans.add().scope_spans.add(scope={"name": "opentelemetry.instrumentation.openai_v2"})
    for trace, span_id, agent, team, tokens in _calls():
        now = time.time_ns()
        span = scope.spans.add(trace_id=trace, span_id=span_id, name="chat gpt-4o", kind=3)
        span.start_time_unix_nano, span.end_time_unix_nano = now - tokens * 10**6, now
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.agent.name": agent,
            "gen_ai.request.model": "gpt-4o",
            "gen_ai.response.model": "gpt-4o-2024-08-06",
            "gen_ai.response.id": f"chatcmpl-{span_id.hex()}",
            "gen_ai.usage.input_tokens": tokens,
            "gen_ai.usage.output_tokens": 38,
            "server.address": "api.openai.com",
            "team": team,
        }
        for key, value in attributes.items():
            span.attributes.add(key=key, value={"int_value" if isinstance(value, int) else "string_value": value})
    return request.SerializeToString()


def json_spans():
    """The same in OTLP/JSON, which has ids in hex where protobuf's own JSON has base64."""
    request = MessageToDict(ExportTraceServiceRequest.FromString(spans()), use_integers_for_enums=True)
    for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        span |= {key: base64.b64decode(span[key]).hex() for key in ("traceId", "spanId")}
    return json.dumps(request, separators=(",", ":")).encode()
