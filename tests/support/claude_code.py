"""A loopback stand-in for Anthropic's API that the real Claude Code binary can talk to, and that keeps a bill.

A prompt's words steer it: USE_TOOL and USE_SUBAGENT get that tool call, and STALL gets one and then no answer.
"""

import itertools
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL, SUBAGENT_MODEL = "claude-sonnet-4-5", "claude-haiku-4-5"
# Anthropic's list prices for input, in USD per million tokens. Output is 5 times that, a cache read a tenth, and a
# cache write 1.25 times, or twice if it is kept for an hour.
INPUT_RATES = {"sonnet": 3, "haiku": 1}
TOOL_CALLS = {
    "USE_TOOL": ("Bash", {"command": "echo hello"}),
    "STALL": ("Bash", {"command": "echo stall"}),
    "USE_SUBAGENT": (
        "Agent",
        {"description": "Help", "prompt": "Say hi.", "model": "haiku", "run_in_background": False},
    ),
}


class Anthropic(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls = []
        self.serial = itertools.count(1)
        self.closing = threading.Event()

    @property
    def env(self):
        """What Claude Code needs to talk to this server and to nothing else."""
        return {
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{self.server_port}",
            "ANTHROPIC_API_KEY": "made-up",
            "ANTHROPIC_MODEL": MODEL,
            "ANTHROPIC_DEFAULT_HAIKU_MODEL": SUBAGENT_MODEL,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def billed(self):
        """The total of every answered request, by the names of our counters."""
        total = dict.fromkeys(("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"), 0)
        total["cost_usd"] = 0
        for model, fresh, output in self.calls:
            rate = next((rate for family, rate in INPUT_RATES.items() if family in model), 0)
            total["cost_usd"] += rate * (fresh + 5 * output + 0.1 * 9000 + 1.25 * 600 + 2 * 400) / 1e6
            total["input_tokens"] += fresh + 10_000
            total["output_tokens"] += output
            total["cache_read_tokens"] += 9000
            total["cache_write_tokens"] += 1000
        return total

    def handle_error(self, request, client_address):
        """Claude Code hangs up on requests in flight when it exits."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(body)
        if "count_tokens" in self.path:
            tokens = len(body) // 8 + (500 if request.get("tools") else 0)
            return self._send("application/json", json.dumps({"input_tokens": tokens}))
        last = next(message for message in reversed(request["messages"]) if message["role"] == "user")["content"]
        newest = json.dumps(last if isinstance(last, str) else last[-1])
        if "tool_result" in newest and "stall" in newest:
            return self.server.closing.wait()
        serial = next(self.server.serial)
        self.server.calls.append((request["model"], 10 + serial, 100 + serial))
        tool = next((call for word, call in TOOL_CALLS.items() if word in newest), None)
        events = _events(request["model"], serial, tool)
        return self._send(
            "text/event-stream", "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
        )

    def _send(self, kind, text):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _events(model, serial, tool):
    usage = {
        "input_tokens": 10 + serial,
        "output_tokens": 1,
        "cache_read_input_tokens": 9000,
        "cache_creation_input_tokens": 1000,
        "cache_creation": {"ephemeral_5m_input_tokens": 600, "ephemeral_1h_input_tokens": 400},
    }
    message = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": model, "content": []}
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "A private reply."}
    if tool:
        block = {"type": "tool_use", "id": f"toolu_{serial}", "name": tool[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(tool[1])}
    stop = {"stop_reason": "tool_use" if tool else "end_turn"}
    return [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 100 + serial}},
        {"type": "message_stop"},
    ]


@contextmanager
def anthropic():
    with Anthropic() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
