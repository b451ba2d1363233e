"""`scrape_peer.py PORT SETS`: OpenTelemetry's Prometheus exporter, with ten series for each of the label sets."""

import signal
import sys

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from prometheus_client import start_http_server

SETS_A_METER = 1000  # the SDK folds what passes 2,000 label sets of one instrument

port, sets = map(int, sys.argv[1:])
provider = MeterProvider(metric_readers=[PrometheusMetricReader()])
for first in range(0, sets, SETS_A_METER):
    for family in range(10):
        counter = provider.get_meter("peer").create_counter(f"agentfuel_family_{first}_{family}")
        for n in range(first, first + SETS_A_METER):
            counter.add(100 + n, {"backend": "openai", "model": "gpt-4o", "agent": f"agent-{n}", "team": "search"})
start_http_server(port, "127.0.0.1")
signal.pause()
