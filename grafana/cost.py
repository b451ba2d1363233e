"""Cost and budgets: which budget is burning, who burns it, when it runs out, and which trace to open."""

from grafana_foundation_sdk.builders import common
from grafana_foundation_sdk.models.common import ScaleDistribution
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana.panels import (
    DOLLARS,
    DURATION,
    SHARE,
    TOKENS,
    AnyPanel,
    Steps,
    bar,
    board,
    calls,
    colour,
    column,
    figure,
    graph,
    increase,
    labelled,
    or_none,
    own,
    query,
    rate,
    rows,
    ruled,
    settings,
    stacked,
    words,
)

COST = calls("cost_usd_total")
BUDGET = "budget, period"
NO_CALLS, NO_SPEND = "No calls", "No spend in this range"
ANY_IS_ODD: Steps = {None: "green", 1e-9: "orange"}


def ledger(period: str, by: str = "") -> str:
    """Replicas on one ledger repeat its figures, and separate ledgers add up.

    Summing within a replica first keeps this right whatever labels the user has added.
    """
    selector, also = calls("period_cost_usd", f'period="{period}"'), f", {by}" if by else ""
    return f"sum by ({by}) (max by (ledger{also}) (sum by (job, instance, ledger{also}) ({selector})))"


def headlines() -> list[AnyPanel]:
    nothing_yet = f"0 * max({own('ledger_up')} == 1)"
    exact = "Exact, from the ledger, in the sidecar's time zone. Unpriced calls are not in it."
    spend, made = increase(COST), increase(calls("model_calls_total"))
    estimated = increase(calls("cost_usd_total", 'source="estimate"'))
    return [
        figure("Spent today", exact, f"{ledger('day')} or {nothing_yet}", DOLLARS, "No ledger").decimals(2),
        figure("Spent this month", exact, f"{ledger('month')} or {nothing_yet}", DOLLARS, "No ledger").decimals(2),
        figure(
            "Spend per hour",
            "At the rate of the last five minutes.",
            f"3600 * {rate(COST, '', '5m')}",
            DOLLARS,
            NO_CALLS,
        ).decimals(2),
        figure(
            "Input from cache",
            "The share of input tokens in this range that the provider read from its cache.",
            f"{increase(calls('cache_read_tokens_total'))} / ({increase(calls('input_tokens_total'))} > 0)",
            SHARE,
            NO_CALLS,
        ).decimals(0),
        figure(
            "Estimated spend",
            "The share of dollars in this range that rests on an estimate, as for a stream that ended without usage.",
            f"({estimated} or 0 * {spend}) / ({spend} > 0)",
            SHARE,
            "No spend",
            {None: "green", 0.05: "orange"},
        ).decimals(1),
        figure(
            "Unpriced calls",
            "The share of calls in this range with no known price. They are missing from every dollar figure.",
            f"({increase(calls('unpriced_calls_total'))} or 0 * {made}) / ({made} > 0)",
            SHARE,
            NO_CALLS,
            ANY_IS_ODD,
        ).decimals(1),
    ]


def alerts() -> AnyPanel:
    ours = 'alertname=~"Agentfuel.+"'
    age = f'time() - ALERTS_FOR_STATE{{{ours}}} and ignoring (alertstate) ALERTS{{{ours}, alertstate="firing"}}'
    named = f'label_replace({age}, "alert", "$1", "alertname", "Agentfuel(.+)")'
    firing = f'max by (severity, alert, about) (label_join({named}, "about", " ", "budget", "agent", "instance"))'
    no_rules = f"0 * count({own('build_info')}) unless on () job:agentfuel_sidecars:count"
    hint = labelled(labelled(no_rules, "alert", "Rules are not loaded"), "about", "see agentfuel export")
    severities = words({"critical": ("critical", "red"), "warning": ("warning", "orange")})
    return (
        rows(
            "Firing alerts",
            "Every agentfuel alert, whatever the filters. Needs the rules that `agentfuel export` writes.",
            "No alert is firing",
            {"severity": 100, "alert": 0, "about": 0},
            column("For", f"{firing} or {hint}", "dtdurations", 105, decimals=0),
        )
        .override_by_name("Severity", settings(mappings=severities, custom_cellOptions={"type": "color-text"}))
        .sort_by([common.TableSortByFieldState().display_name("Severity")])
    )


def spenders() -> AnyPanel:
    who = "agent, team, model"
    return rows(
        "Spending now",
        "Who spends the most, at the rate of the last five minutes. The totals are from the ledger.",
        "Nothing is spent this month",
        {"agent": 0, "team": 110, "model": 0},
        column("Per hour", f"3600 * {rate(COST, who, '5m')} or 0 * {ledger('month', who)}", DOLLARS, 100, decimals=2),
        column("Today", ledger("day", who), DOLLARS, 90, decimals=2),
        column("This month", ledger("month", who), DOLLARS, 110, decimals=2),
    )


def budgets() -> list[AnyPanel]:
    limit, start, end = (
        f"max by ({BUDGET}) ({own(f'budget_{name}')})"
        for name in ("limit_usd", "period_start_timestamp_seconds", "period_end_timestamp_seconds")
    )
    spent = f"sum by ({BUDGET}) (max by ({BUDGET}, ledger) ({own('budget_spent_usd')}))"
    charges, pace = own("budget_cost_usd_total"), f"({limit} / ({end} - {start}))"
    recent = rate(charges, BUDGET, "5m")
    # -1 stands in for a missing value, since Grafana drops the column of a query with no answer.
    otherwise = f"0 * {spent} - 1"
    runs_out = f"0 * ({spent} >= {limit}) or ({limit} - {spent}) / ({recent} > 0) < {end} - time() or {otherwise}"
    table = rows(
        "Budgets",
        "Spend is exact, from the ledger. Burn and the time to run out go by the last five minutes. The forecast is "
        "for the period's end, and needs the rules that `agentfuel export` writes. Of the filters, only job and "
        "instance apply.",
        "No budget is configured",
        {"budget": 0, "period": 70},
        bar("Used", f"{spent} / {limit}", SHARE, {None: "green", 0.8: "orange", 1: "red"}, max=1, decimals=0),
        column("Spent", spent, DOLLARS, 95, decimals=2),
        column("Limit", limit, DOLLARS, 95, decimals=2),
        column(
            "Forecast",
            f"budget:agentfuel_forecast_usd:sum / {limit} or {otherwise}",
            SHARE,
            100,
            {None: "text", 1.005: "orange"},
            decimals=0,
            mappings=words({-1: ("needs rules", "text")}),
        ),
        column("Burn", f"{recent} / {pace}", "suffix:x", 85, {None: "text", 6: "orange", 14.4: "red"}, decimals=1),
        column(
            "Runs out in",
            runs_out,
            DURATION,
            100,
            {None: "red", 4 * 3600: "orange"},
            decimals=1,
            mappings=words({-1: ("lasts", "green"), 0: ("spent", "red")}),
        ),
        column("Resets in", f"{end} - time()", DURATION, 95, decimals=1),
    )
    burn = graph(
        "Burn against the allowed pace",
        "At 1x a budget lasts exactly its period. A weekly or monthly budget pages after an hour above the red line, "
        "or six hours above the orange one. Below 0.1x is off the scale.",
        "suffix:x",
        "No budget is configured",
        query(f"{rate(charges, BUDGET)} / {pace} > 0", "{{budget}}"),
    )
    # A runaway burns at 100, and would flatten everything near 1 on a linear axis.
    logarithmic = common.ScaleDistributionConfig().type(ScaleDistribution.LOG).log(10)
    burn.scale_distribution(logarithmic).min(0.1).decimals(1).axis_soft_max(20)
    return [table.span(17).height(8), ruled(burn, {1: "green", 6: "orange", 14.4: "red"}).span(7).height(8)]


def spend_by(label: str) -> AnyPanel:
    return stacked(
        graph(
            f"Spend by {label}, per hour",
            "Each dot is the costliest sampled call of its moment. Hover over it to open its trace.",
            DOLLARS,
            NO_SPEND,
            query(f"3600 * {rate(COST, label)}", f"{{{{{label}}}}}").exemplar(True),
        )
    ).height(8)


def tokens() -> list[AnyPanel]:
    prompt, read, written, output = (
        f"60 * {rate(calls(f'{name}_tokens_total'))}" for name in ("input", "cache_read", "cache_write", "output")
    )
    kinds = {
        "cache read": (read, "green"),
        "cache write": (written, "yellow"),
        "uncached input": (f"{prompt} - {read} - {written}", "orange"),
        "output": (output, "purple"),
    }
    queries = [query(expression, name) for name, (expression, _) in kinds.items()]
    volume = graph("Tokens per minute", "Output includes reasoning.", "short", NO_CALLS, *queries)
    for name, (_, shade) in kinds.items():
        volume.override_by_name(name, colour(shade))
    hit_rate = f"{rate(calls('cache_read_tokens_total'), 'agent')} / ({rate(calls('input_tokens_total'), 'agent')} > 0)"
    about = "Cache reads over all input. A fall makes the same work dearer."
    hits = graph("Cache hit rate", about, SHARE, NO_CALLS, query(hit_rate, "{{agent}}")).max(1)
    return [stacked(volume).span(7).height(8), hits.span(7).height(8)]


def runs() -> AnyPanel:
    costliest = f"and topk by (agent) (1, {calls('run_cost_usd')})"
    cost, made, prompt = (
        f"max by (agent) ({calls(f'run_{name}')} {costliest})" for name in ("cost_usd", "model_calls", "input_tokens")
    )
    unpriced = f"({cost} == 0) - 1 and {rate(calls('unpriced_calls_total'), 'agent', '1h')} > 0"
    return rows(
        "Costliest runs",
        "Each agent's costliest run, live or just finished, and how many of its runs are live.",
        "No recent runs",
        {"agent": 0},
        column(
            "Cost",
            f"{unpriced} or {cost}",
            DOLLARS,
            90,
            {None: "text", 10: "red"},
            decimals=2,
            mappings=words({-1: ("unpriced", "orange")}),
        ),
        column("Model calls", made, TOKENS, 110, {None: "text", 200: "red"}),
        column("Input tokens", prompt, TOKENS, 120),
        column("Live runs", f"sum by (agent) ({calls('runs_active')})", TOKENS, 100),
    )


def health() -> list[AnyPanel]:
    down = "No sidecar"
    lost = increase(own("records_total", 'outcome=~"dropped|rejected"'))
    return [
        figure("Sidecars", "Sidecars that are being scraped.", f"count({own('build_info')})", TOKENS, down),
        figure(
            "Ledger", "Whether every sidecar can use its ledger.", f"min({own('ledger_up')})", "none", down
        ).mappings(words({1: ("up", "green"), 0: ("down", "red")})),
        figure(
            "Configuration",
            "Whether every sidecar's last reload worked.",
            f"min({own('config_reload_ok')})",
            "none",
            down,
        ).mappings(words({1: ("loaded", "green"), 0: ("refused", "red")})),
        figure(
            "Records lost", "Dropped by an application or rejected, in this range.", lost, TOKENS, down, ANY_IS_ODD
        ).decimals(0),
        figure(
            "Calls refused",
            "Calls that an enforced budget stopped in this range.",
            f"{increase(own('budget_refusals_total'))} or 0 * count({own('build_info')})",
            TOKENS,
            down,
            ANY_IS_ODD,
        ).decimals(0),
        figure(
            "Age of prices",
            "The age of the oldest price table in use. Upgrade genai-prices or set `refresh_prices` to renew it.",
            f"time() - min({own('price_table_timestamp_seconds')})",
            DURATION,
            down,
            {None: "text", 90 * 86400: "orange"},
        ).decimals(0),
    ]


def dashboard() -> Dashboard:
    month = bar("Spent", or_none(ledger("month", "team"), "team"), DOLLARS, {None: "blue"}, decimals=2)
    return board(
        "agentfuel-cost",
        "Cost and budgets",
        "What LLM agents spend, against their budgets.",
        "model_calls_total",
        *headlines(),
        *budgets(),
        alerts().span(10).height(8),
        spenders().span(14).height(8),
        "Where the money goes",
        spend_by("agent").span(16),
        rows("This month by team", "Exact, from the ledger.", "No spend", {"team": 140}, month).span(8).height(8),
        *(spend_by(label).span(8) for label in ("team", "backend", "model")),
        "Tokens and runs",
        *tokens(),
        runs().span(10).height(8),
        "The exporter",
        *health(),
    )
