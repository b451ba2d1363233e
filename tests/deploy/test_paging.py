import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml
from support.programs import ROOT, free_port, program, run_python, running, until
from support.promtool import RULES
from support.servers import prometheus, query, sidecar

CONFIG = "budgets: [{name: search-monthly, limit_usd: 3000, period: month, match: {team: search}}]"
RUNAWAY = """
from agentfuel import Agent, tool
from agentfuel.testing import ScriptedModel, ToolCall, Turn

@tool
def search() -> str:
    return "nothing found"

again = ScriptedModel(lambda _: Turn(tool_calls=[ToolCall("search")], input_tokens=120_000), model="gpt-4o")
Agent("looper", model=again, tools=[search], labels={"team": "search"}, max_turns=300).run("Find it.")
"""


@pytest.fixture
def pager():
    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            self.server.alerts += json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"]
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.alerts = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_runaway_agent_pages_through_prometheus_and_alertmanager(tmp_path, pager):
    routing = yaml.safe_load((ROOT / "deploy/alertmanager/alertmanager.yml").read_text())
    routing["route"]["group_wait"] = "0s"
    (receiver,) = (each for each in routing["receivers"] if each["name"] == "pager")
    receiver["webhook_configs"] = [{"url": f"http://127.0.0.1:{pager.server_port}"}]
    (tmp_path / "alertmanager.yml").write_text(json.dumps(routing))
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=alertmanager.yml", "--storage.path=data", "--cluster.listen-address="]
    alertmanager = [program("alertmanager", "prometheus-alertmanager"), *options, f"--web.listen-address={address}"]
    alerting = {"alertmanagers": [{"static_configs": [{"targets": [address]}]}]}
    with (
        running(alertmanager, tmp_path, ready_url=f"http://{address}/-/ready"),
        sidecar(tmp_path / "sidecar", CONFIG) as process,
        prometheus(tmp_path / "prometheus", process.url, rule_files=[str(RULES)], alerting=alerting) as url,
    ):
        until(lambda: query(url, "budget:agentfuel_burn:ratio_rate1h == 0"))
        assert "MaxTurnsExceeded" in run_python(RUNAWAY, tmp_path, check=False, AGENTFUEL_URL=process.url).stderr
        (page,) = until(lambda: pager.alerts)
    assert page["labels"] == {
        "alertname": "AgentfuelBudgetFastBurn",
        "severity": "critical",
        "budget": "search-monthly",
        "period": "month",
    }
    assert page["annotations"]["summary"] == "Budget search-monthly is burning fast"
