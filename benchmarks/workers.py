"""Contestants as processes: each in an environment of its own, with no keys, and talking to loopback only."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
BIN = Path(sys.executable).parent


def environment(name, packages):
    """Install the packages apart from ours, and return that environment's Python."""
    home = HERE.parent / ".bench" / name
    subprocess.run([BIN / "uv", "venv", "--quiet", "--allow-existing", "--python", sys.executable, home], check=True)
    subprocess.run([BIN / "uv", "pip", "install", "--quiet", "--python", home / "bin/python", *packages], check=True)
    return home / "bin/python"


@contextmanager
def process(*command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory() as home,
        subprocess.Popen(command, cwd=home, env={"HOME": home}, **pipes) as child,
    ):
        try:
            yield child
        finally:
            child.terminate()


@contextmanager
def worker(python, script, *arguments):
    """Yield a function that asks the script's `measure` for a figure."""
    with process(python, HERE / script, *arguments) as child:

        def ask(*question):
            print(json.dumps(question), file=child.stdin, flush=True)
            return json.loads(child.stdout.readline())

        yield ask


def answer(measure):
    """The worker's side of `worker`."""
    for line in sys.stdin:
        print(json.dumps(measure(*json.loads(line))), flush=True)


@contextmanager
def sidecar():
    """Yield the URL of a sidecar that enforces a budget, so that the application checks one at every call."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    listen = f"127.0.0.1:{address[1]}"
    with process(BIN / "agentfuel", "serve", "--listen", listen, "--config", HERE / "agentfuel.yml"):
        while socket.socket().connect_ex(address):
            time.sleep(0.1)
        yield f"http://{listen}"


def counted_spans():
    """Give the process a tracer provider that batches spans and then only counts them. Returns flush-and-count."""
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

    class Counter(SpanExporter):
        spans = 0

        def export(self, spans):
            self.spans += len(spans)
            return SpanExportResult.SUCCESS

    counter, provider = Counter(), TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(counter))
    trace.set_tracer_provider(provider)

    def take():
        provider.force_flush()
        spans, counter.spans = counter.spans, 0
        return spans

    return take
