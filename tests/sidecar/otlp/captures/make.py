"""Make the captures again: `python make.py ENVIRONMENTS_FOLDER [NAME ...]`. Needs uv, and npm for Vercel's AI SDK.

Each library is installed in an environment of its own and makes the same calls to a loopback mock, which also
receives its spans. Every reply has 3,000 input tokens, 2,000 of them read from the cache, and 200 output tokens.
Anthropic's also writes 600 of the 3,000 to the cache.
"""

import base64
import itertools
import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

HERE = Path(__file__).resolve().parent
SDKS = "openai==3.77.0 anthropic==2.25.0 httpx"
OFFICIAL = "opentelemetry-instrumentation-genai-openai==1.3b0 opentelemetry-instrumentation-genai-anthropic==1.3b0"
OPENINFERENCE = "openinference-instrumentation-openai==0.1.81 openinference-instrumentation-anthropic==3.1.0"
PYDANTIC_AI = "pydantic-ai-slim==2.85.0"
PYTHON = {
    "anthropic-sdk": SDKS,
    "official": f"{SDKS} {OFFICIAL}",
    "openllmetry": f"{SDKS} opentelemetry-instrumentation-openai==0.62.4 opentelemetry-instrumentation-anthropic==0.62.4",
    "openinference": f"{SDKS} {OPENINFERENCE}",
    "openlit": "openlit==1.45.0",
    "pydantic-ai": f"{SDKS} {PYDANTIC_AI}",
    "pydantic-ai+openinference": f"{SDKS} {PYDANTIC_AI} {OPENINFERENCE}",
}
OTEL_JS = "@opentelemetry/api@1 @opentelemetry/sdk-trace-node@2 @opentelemetry/exporter-trace-otlp-proto zod"
NODE = {
    "vercel-7": "ai@7.0.185 @ai-sdk/otel@1.0.185 @ai-sdk/openai@4 @ai-sdk/anthropic@4",
    "vercel-6": "ai@6 @ai-sdk/openai@3 @ai-sdk/anthropic@3",
    "vercel-5": "ai@5 @ai-sdk/openai@2 @ai-sdk/anthropic@2",
}
serial = itertools.count(1)


def openai_reply(stream):
    usage = {"prompt_tokens": 3000, "completion_tokens": 200, "total_tokens": 3200}
    usage["prompt_tokens_details"] = {"cached_tokens": 2000}
    head = {"id": f"chatcmpl-{next(serial)}", "created": 1, "model": "gpt-4o-2024-08-06"}
    message, choice = {"role": "assistant", "content": "Hello."}, {"index": 0, "finish_reason": "stop"}
    if not stream:
        return {**head, "object": "chat.completion", "choices": [{**choice, "message": message}], "usage": usage}
    head["object"] = "chat.completion.chunk"
    return [{**head, "choices": [{**choice, "delta": message}]}, {**head, "choices": [], "usage": usage}]


def anthropic_reply(stream):
    usage = {"input_tokens": 400, "cache_read_input_tokens": 2000, "cache_creation_input_tokens": 600}
    head = {"id": f"msg_{next(serial)}", "type": "message", "role": "assistant", "model": "claude-haiku-4-5-20251001"}
    if not stream:
        content = [{"type": "text", "text": "Hello."}]
        return {**head, "content": content, "stop_reason": "end_turn", "usage": {**usage, "output_tokens": 200}}
    return [
        {"type": "message_start", "message": {**head, "content": [], "usage": {**usage, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello."}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {**usage, "output_tokens": 200}},
        {"type": "message_stop"},
    ]


class Mock(BaseHTTPRequestHandler):
    def do_POST(self):
        kind, body = "application/json", self.read()
        if self.path == "/v1/traces":
            self.server.spans.MergeFromString(body)
            kind, answer = "application/x-protobuf", ""
        else:
            stream = json.loads(body).get("stream")
            reply = (openai_reply if "chat" in self.path else anthropic_reply)(stream)
            answer = json.dumps(reply)
            if stream:
                kind = "text/event-stream"
                names = [f"event: {event['type']}\n" if "type" in event else "" for event in reply]
                answer = "".join(f"{name}data: {json.dumps(e)}\n\n" for name, e in zip(names, reply, strict=True))
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer.encode())

    def read(self):
        if self.headers["Content-Length"]:
            return self.rfile.read(int(self.headers["Content-Length"]))
        chunks = iter(lambda: self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2], b"")
        return b"".join(chunks)

    def log_message(self, *_):
        pass


def install(name, home):
    """Make the environment, and return the command that makes the calls."""
    home.mkdir(parents=True, exist_ok=True)
    if name in NODE:
        subprocess.run(["npm", "install", "--silent", "--prefix", home, *f"{NODE[name]} {OTEL_JS}".split()], check=True)
        return [shutil.which("node"), shutil.copy(HERE / "calls.mjs", home), name]
    python = home / "bin/python"
    subprocess.run(["uv", "venv", "-q", "--allow-existing", "--python", sys.executable, home], check=True)
    packages = ["opentelemetry-sdk", "opentelemetry-exporter-otlp-proto-http", *PYTHON[name].split()]
    subprocess.run(["uv", "pip", "install", "-q", "--python", python, *packages], check=True)
    return [python, HERE / "calls.py", name]


def as_otlp_json(request):
    """One span a line. Of the resource only the service's name stays, since the rest describes this machine."""
    groups = []
    for resource_spans in MessageToDict(request, use_integers_for_enums=True)["resourceSpans"]:
        for scope_spans in resource_spans["scopeSpans"]:
            for span in scope_spans["spans"]:
                span.pop("events", None)
                for key in {"traceId", "spanId", "parentSpanId"} & set(span):
                    span[key] = base64.b64decode(span[key]).hex()
                groups.append(json.dumps({"scope": scope_spans["scope"], "spans": [span]}, separators=(",", ":")))
    resource = json.dumps({"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]})
    return '{"resourceSpans":[{"resource":' + resource + ',"scopeSpans":[\n' + ",\n".join(groups) + "\n]}]}\n"


def main(folder, *names):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mock)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    for name in names or [*PYTHON, *NODE]:
        home, server.spans = Path(folder).resolve() / name, ExportTraceServiceRequest()
        env = {"HOME": str(home), "MOCK_URL": url, "OTEL_EXPORTER_OTLP_ENDPOINT": url}
        subprocess.run(install(name, home), cwd=home, env=env, check=True)
        (HERE / f"{name}.json").write_text(as_otlp_json(server.spans))


if __name__ == "__main__":
    main(*sys.argv[1:])
