"""The committed dashboards' queries, on the demo's traffic through two replicas."""

import json
import math
import re
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from support.engines import call
from support.postgres import postgres_server
from support.programs import ROOT, free_port, get, program, running, until
from support.promtool import RULES
from support.servers import post_records, prometheus, query, sidecar

BOARDS = [json.loads(path.read_text()) for path in sorted(ROOT.glob("grafana/dashboards/*.json"))]
TARGETS = {
    (panel["title"], target["refId"]): target
    for board in BOARDS
    for panel in board["panels"]
    for target in panel.get("targets", [])
}
# The dashboards know nothing of `env`, and must still add up its values.
CONFIG = (ROOT / "deploy/sidecar/agentfuel.yml").read_text().replace("labels: [team]", "labels: [team, env]")


def filled_in(expression, **chosen):
    values = {"__rate_interval": "1m", "__interval_ms": "15000", "__range": "5m", **chosen}
    return re.sub(r"\$([a-z_]+)", lambda found: values.get(found[1], ".*"), expression)


def answer(url, title, letter="A", by=None, **chosen):
    rows = query(url, filled_in(TARGETS[title, letter]["expr"], **chosen))
    return {row["metric"].get(by): float(row["value"][1]) for row in rows}


def has_numbers(url, target):
    expression, now = filled_in(target["expr"]), float(query(url, "vector(time())")[0]["value"][1])
    if target.get("instant"):
        points = [row["value"] for row in query(url, expression)]
    else:
        span = urlencode({"query": expression, "start": now - 10, "end": now, "step": 1})
        rows = json.loads(get(f"{url}/api/v1/query_range?{span}"))["data"]["result"]
        points = [point for row in rows for point in row["values"]]
    return any(math.isfinite(float(value)) for _, value in points)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    home, victoria = tmp_path_factory.mktemp("stack"), f"127.0.0.1:{free_port()}"
    with ExitStack() as started:
        start = started.enter_context
        ledger = start(postgres_server()).new_database()
        first, second = (start(sidecar(home / name, CONFIG, ledger=ledger)).url for name in "ab")
        options = [f"-httpListenAddr={victoria}", "-search.latencyOffset=1s", "-search.disableCache"]
        start(running([program("victoria-metrics"), *options], home / "vm", ready_url=f"http://{victoria}/health"))
        copy = {"url": f"http://{victoria}/api/v1/write", "queue_config": {"batch_send_deadline": "200ms"}}
        url = start(prometheus(home / "prometheus", first, second, rule_files=[str(RULES)], remote_write=[copy]))
        until(lambda: len(query(url, "agentfuel_build_info")) == 2)
        post_records(second, [call(7, agent="support", labels={"team": "support", "env": env}) for env in "ab"])
        # With a tracer provider, so that calls have the trace ids that exemplars need.
        demo = [program("agentfuel"), "demo", "--url", first, "--speed", "30"]
        with running(demo, home / "demo", OTEL_TRACES_EXPORTER="console"):
            for name in ("context_truncations_total", "context_compactions_total"):
                until(lambda name=name: query(url, f"increase(agentfuel_{name}[1m]) > 0"))
        yield SimpleNamespace(prometheus=url, victoria=f"http://{victoria}", ledger=ledger, home=home)


@pytest.mark.parametrize("store", ["prometheus", "victoria"])
def test_every_query_returns_numbers(stack, store):
    url, silent = getattr(stack, store), dict(TARGETS)

    def all_answer():
        for key in [key for key, target in silent.items() if has_numbers(url, target)]:
            del silent[key]
        return not silent

    try:
        until(all_answer, 30)
    finally:
        assert not list(silent)


def test_every_variable_has_values(stack):
    for variable in (each for board in BOARDS for each in board["templating"]["list"] if each["type"] == "query"):
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        assert any(row["metric"].get(label) for row in query(stack.prometheus, filled_in(selector)))


@pytest.mark.parametrize("store", ["prometheus", "victoria"])
def test_the_money_panels_equal_the_ledger_with_two_replicas(stack, store):
    command = [program("agentfuel"), "report", "--ledger", stack.ledger, "--by", "team,agent", "--format", "json"]
    rows = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["rows"]

    def spent(by=None, **match):
        chosen = [row for row in rows if row["cost_usd"] is not None and match.items() <= row.items()]
        return {row.get(by): sum(each["cost_usd"] for each in chosen if each.get(by) == row.get(by)) for row in chosen}

    url, teams = getattr(stack, store), spent("team")
    assert teams["support"] > 14
    until(lambda: answer(url, "Spent this month") == pytest.approx(spent()))
    assert answer(url, "Spent today") == pytest.approx(spent())
    assert answer(url, "Spent today", team="search") == pytest.approx(spent(team="search"))
    assert answer(url, "This month by team", by="team") == pytest.approx(teams)
    assert answer(url, "Spending now", "C", by="agent")["support"] == pytest.approx(spent("agent")["support"])
    budgets = {f"teams/{team}": dollars for team, dollars in teams.items()}
    budgets |= {"company": spent()[None], "search-monthly": teams["search"], "migration": spent("agent")["migrator"]}
    assert answer(url, "Budgets", "B", by="budget") == pytest.approx(budgets)
    assert answer(url, "Budgets", "C", by="budget")["company"] == 40000


def test_a_windows_categories_add_up_to_its_use(stack):
    title = "The fullest window, by category"
    used = answer(stack.prometheus, "Windows now", "B", by="agent")
    for agent in ("coder", "researcher"):
        parts = [answer(stack.prometheus, title, letter, by="category", agent=agent) for letter in "ABC"]
        assert sum(tokens for part in parts for tokens in part.values()) == used[agent]
    lines = answer(stack.prometheus, title, "D", by="line", agent="coder")
    assert lines == {"window": 200_000, "compaction point": 167_000}


def test_spend_has_exemplars_with_the_label_that_grafana_links(stack):
    asked = urlencode({"query": filled_in(TARGETS["Spend by agent, per hour", "A"]["expr"])})
    found = json.loads(get(f"{stack.prometheus}/api/v1/query_exemplars?{asked}"))["data"]
    assert f'"0x{found[0]["exemplars"][0]["labels"]["trace_id"]}"' in (stack.home / "demo/agentfuel.log").read_text()


def test_without_the_rules_the_dashboard_says_so_and_the_rest_works(tmp_path):
    with sidecar(tmp_path / "a", CONFIG) as process, prometheus(tmp_path / "prometheus", process.url) as url:
        assert until(lambda: answer(url, "Spent today")) == {None: 0}
        post_records(process.url, [call(400, agent="migrator")])
        until(lambda: answer(url, "Spent today") == {None: 400})
        assert answer(url, "Firing alerts", by="alert").keys() == {"Rules are not loaded"}
        forecast, runs_out = (answer(url, "Budgets", letter, by="budget") for letter in "DF")
        assert (forecast["company"], runs_out["migration"]) == (-1, 0)


def test_the_reference_pages_queries_answer(stack):
    examples = re.findall(r"\? \| `(.+)` \|", (ROOT / "docs/metrics.md").read_text())
    assert examples and all(query(stack.prometheus, example) for example in examples)
