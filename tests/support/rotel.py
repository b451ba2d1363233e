"""rotel, an OTLP receiver that we did not write. It passes on what it has understood to a list here."""

import gzip
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support.programs import free_port, running, until


class Received(ThreadingHTTPServer):
    """`bodies` has each path and body that rotel sent on."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.bodies = []
        self.ports = {"grpc": free_port(), "http/protobuf": free_port()}

    def env(self, protocol="http/protobuf"):
        """The standard settings that point an exporter at rotel."""
        endpoint = f"http://127.0.0.1:{self.ports[protocol]}"
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}

    def spans(self):
        requests = [ExportTraceServiceRequest.FromString(body) for path, body in self.bodies if "traces" in path]
        groups = [group for one in requests for source in one.resource_spans for group in source.scope_spans]
        return [span for group in groups for span in group.spans]

    def metric_sources(self):
        requests = [ExportMetricsServiceRequest.FromString(body) for path, body in self.bodies if "metrics" in path]
        return [source for one in requests for source in one.resource_metrics]

    def metrics(self, name):
        """Each export of the metric, oldest first."""
        groups = [group for source in self.metric_sources() for group in source.scope_metrics]
        return [metric for group in groups for metric in group.metrics if metric.name == name]


def attributes(item):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in item.attributes}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.bodies.append((self.path, gzip.decompress(body)))
        self.send_response(200)
        self.send_header("Content-Type", "application/x-protobuf")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def rotel(home):
    agent = Path(pytest.importorskip("rotel").__file__).with_name("rotel-agent")
    with Received() as received:
        threading.Thread(target=received.serve_forever, args=(0.02,), daemon=True).start()
        settings = {
            "ROTEL_OTLP_GRPC_ENDPOINT": f"127.0.0.1:{received.ports['grpc']}",
            "ROTEL_OTLP_HTTP_ENDPOINT": f"127.0.0.1:{received.ports['http/protobuf']}",
            "ROTEL_OTLP_EXPORTER_ENDPOINT": f"http://127.0.0.1:{received.server_port}",
            "ROTEL_OTLP_EXPORTER_PROTOCOL": "http",
            "ROTEL_BATCH_TIMEOUT": "20ms",
        }
        try:
            with running([agent, "start"], home, **settings):
                for port in received.ports.values():
                    until(lambda port=port: socket.create_connection(("127.0.0.1", port)).close() is None)
                yield received
        finally:
            received.shutdown()
