"""A sidecar process whose CPU time and memory can be read (on Linux), and a ledger with ten million calls."""

import ctypes
import http.client
import json
import socket
import time
from contextlib import closing, contextmanager
from pathlib import Path

from workers import BIN, process

from agentfuel.ledger import Entry, Ledger, Subject
from agentfuel.ledger.entries import DAY_SECONDS, SLOT_SECONDS

HISTORY_CALLS = 10_000_000
CONFIG = {
    "budgets": [
        {"name": "all", "limit_usd": 10**6, "period": "month", "enforce": True},
        {"name": "teams", "limit_usd": 500, "period": "day", "timezone": "Europe/Berlin", "per": "team"},
    ]
}


class Server:
    def __init__(self, child, port):
        self.pid, self._clock = child.pid, ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(child.pid, ctypes.byref(self._clock))
        self._connection = http.client.HTTPConnection("127.0.0.1", port)

    def request(self, path, body=None, **headers):
        self._connection.request("POST" if body else "GET", path, body, headers)
        answer = self._connection.getresponse()
        content = answer.read()
        assert answer.status == 200, content
        return content

    def cpu_seconds(self):
        """Of all its threads."""
        return time.clock_gettime(self._clock.value)

    def megabytes(self):
        return int(Path(f"/proc/{self.pid}/status").read_text().partition("VmRSS:")[2].split()[0]) / 1024

    def total(self, name):
        lines = self.request("/metrics").decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"agentfuel_{name}{{"))


@contextmanager
def server(command):
    """Run `command(port)` until the block ends."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with process(*command(port)) as child:
        while not _listens(port):
            assert child.poll() is None
            time.sleep(0.1)
        yield Server(child, port)


def _listens(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


def sidecar(ledger, **settings):
    file = Path(f"{ledger}.yml")
    file.write_text(json.dumps({**CONFIG, **settings, "ledger": str(ledger)}))
    return server(lambda port: [BIN / "agentfuel", "serve", "--config", file, "--listen", str(port)])


def write_history(path):
    """Ten million calls of 100 agents over the last 60 days, with ids and traces that are spread over all keys."""
    now, slots = time.time(), 60 * DAY_SECONDS // SLOT_SECONDS
    subjects = [Subject("openai", "gpt-4o", f"agent-{n}", {"team": f"team-{n % 4}"}).text() for n in range(100)]
    calls = HISTORY_CALLS // slots // len(subjects) + 1
    numbers = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)"
    spread = "printf('%08x', n * 4294967295 / ?) || lower(hex(randomblob(12)))"
    seen = json.dumps([["0" * 24, "2027-01-01T00:00:00Z", 1.5, 1000, 38, "chatcmpl-" + "0" * 16, ""]] * 10)
    with closing(Ledger(str(path))) as ledger, ledger.transaction(write=True):
        execute, today, runs = ledger.database.execute, int(now // DAY_SECONDS), HISTORY_CALLS // 10
        ids = f"{numbers} INSERT INTO fuel_ids SELECT 'u' || {spread}, ? FROM numbers"
        execute(ids, HISTORY_CALLS, HISTORY_CALLS, today)
        traces = f"{numbers} INSERT INTO fuel_traces SELECT {spread}, 0, '', ?, ? FROM numbers"
        execute(traces, runs, runs, today, seen)
        for slot in range(int(now // SLOT_SECONDS) - slots, int(now // SLOT_SECONDS)):
            counts = (calls, calls * 1000, calls * 38, 0, 0, 0, 0)
            ledger.add([Entry(slot * SLOT_SECONDS, one, "table", calls * 2_880_000, counts) for one in subjects], now)
        execute("DELETE FROM fuel_journal")
