"""The real sidecar and a real Prometheus, as processes."""

import json
import urllib.parse
import urllib.request
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families
from support.programs import free_port, get, program, running


@contextmanager
def sidecar(home, config="", *, port=None, ledger=None, **settings):
    """Run `agentfuel serve` with this YAML. The process has a `url`."""
    home.mkdir(parents=True, exist_ok=True)
    (home / "agentfuel.yml").write_text(config)
    address = f"127.0.0.1:{port or free_port()}"
    command = [program("agentfuel"), "serve", "--config", "agentfuel.yml", "--listen", address]
    command += ["--ledger", ledger] if ledger else []
    with running(command, home, ready_url=f"http://{address}/-/healthy", **settings) as process:
        process.url = f"http://{address}"
        yield process


def post_records(url, records):
    body = json.dumps({"records": records}).encode()
    request = urllib.request.Request(f"{url}/v1/records", body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)


def metric(url, name, **labels):
    """The sum of the samples of `agentfuel_NAME` with these labels, as `curl` sees them. None if there are none."""
    values = [
        sample.value
        for family in text_string_to_metric_families(get(f"{url}/metrics"))
        for sample in family.samples
        if sample.name == f"agentfuel_{name}" and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None


@contextmanager
def prometheus(home, *sidecar_urls, **config):
    """Run a Prometheus that scrapes these sidecars every second, and yield its URL. Its data is in `home/data`."""
    home.mkdir(parents=True, exist_ok=True)
    targets = [url.removeprefix("http://") for url in sidecar_urls]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "scrape_configs": [{"job_name": "agentfuel", "static_configs": [{"targets": targets}]}],
        **config,
    }
    (home / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    command = [
        program("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
        "--enable-feature=exemplar-storage",
    ]
    with running(command, home, ready_url=f"http://{address}/-/ready"):
        yield f"http://{address}"


def query(url, promql, **parameters):
    """The result list of an instant query."""
    encoded = urllib.parse.urlencode({"query": promql, **parameters})
    return json.loads(get(f"{url}/api/v1/query?{encoded}"))["data"]["result"]
