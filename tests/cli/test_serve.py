import json
import resource
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.error import HTTPError

import pytest
from support.engines import call
from support.programs import until
from support.servers import metric, post_records, sidecar

BUDGET = "budgets: [{name: all, limit_usd: 100, period: month}]"
linux_only = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit and /proc")


def test_sighup_reloads_and_a_bad_file_keeps_the_old_configuration(tmp_path):
    with sidecar(tmp_path) as process:
        post_records(process.url, [call(7)])
        edits = ("budgets: [", 0), ("", 1), ("budgets: [{name: x}]", 0), (BUDGET, 1), ("# emptied\n", 0)
        for content, ok in edits:
            (tmp_path / "agentfuel.yml").write_text(content)
            process.send_signal(signal.SIGHUP)
            until(lambda ok=ok: metric(process.url, "config_reload_ok") == ok)
        assert until(lambda: metric(process.url, "budget_spent_usd")) == metric(process.url, "cost_usd_total") == 7
    assert "budgets[0] lacks limit_usd and period" in process.log.read_text()
    assert "the file is empty" in process.log.read_text()


def test_sigterm_finishes_the_request_in_flight(tmp_path):
    body = json.dumps({"records": [call()]}).encode()
    with sidecar(tmp_path) as process:
        address = "127.0.0.1", int(process.url.rpartition(":")[2])
        with socket.create_connection(address) as connection:
            head = f"POST /v1/records HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
            connection.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
            assert b" 100 " in connection.recv(1000)
            process.terminate()
            until(lambda: not accepts(address))
            connection.sendall(body)
            assert b'"accepted":1' in connection.makefile("rb").read()
        assert process.wait(30) == 0


def accepts(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


@linux_only
def test_a_full_disk_acknowledges_nothing_and_recovers(tmp_path):
    records = [call(0.01) for _ in range(5000)]
    with sidecar(tmp_path, BUDGET) as process:
        post_records(process.url, [call(1)])
        room = (tmp_path / "agentfuel.db-wal").stat().st_size + 20_000
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        with pytest.raises(HTTPError, match="503"):
            post_records(process.url, records)
        assert (metric(process.url, "ledger_up"), metric(process.url, "budget_spent_usd")) == (0, None)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert post_records(process.url, records)["accepted"] == 5000
        assert metric(process.url, "budget_spent_usd") == 51


@linux_only
def test_memory_stays_flat_and_metrics_answer_under_100_000_model_names(tmp_path):
    def megabytes():
        return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * resource.getpagesize() / 2**20

    def send(numbers):
        for number in numbers:
            records = [call(0.001, model=f"model-{number}-{n}") for n in range(1000)]
            assert post_records(process.url, records)["accepted"] == 1000

    with sidecar(tmp_path, BUDGET) as process, ThreadPoolExecutor() as pool:
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (2**30, 2**30))
        send(range(30))
        assert metric(process.url, "ledger_up") == 1
        warm, flow = megabytes(), pool.submit(send, range(30, 100))
        assert metric(process.url, "ledger_up") == 1
        flow.result()
        assert megabytes() - warm < 35  # SQLite's cache of 16 MB is still filling
        assert metric(process.url, "budget_spent_usd") == 100
        assert metric(process.url, "cost_usd_total", model="__overflow__") == 98
