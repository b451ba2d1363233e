import pytest
from support.promtool import DAY, HOUR, PAGES, budget, equals, firing, play, quiet


def named(name):
    return f'alertname="AgentfuelBudget{name}",budget="teams/search"'


def runaway(start, dollars=5, end=10**6, usual=0.0):
    return lambda minute: usual + dollars * (start <= minute < end)


def office_hours(dollars_a_day):
    return lambda minute: dollars_a_day / 480 * (minute // DAY % 7 < 5 and 9 * HOUR <= minute % DAY < 17 * HOUR)


def nightly(dollars, minutes):
    return lambda minute: dollars / minutes * (2 * HOUR <= minute % DAY < 2 * HOUR + minutes)


@pytest.mark.parametrize(("limit", "period"), [(3000, "month"), (700, "week"), (100, "day")])
@pytest.mark.parametrize(
    ("start", "history"),
    [(120, {}), (0, {}), (120, {"down": range(117, 120)}), (120, {"down": range(124, 126)}), (60, {"age": -65})],
    ids=["usual day", "no history", "after a restart", "restart midway", "across a new period"],
)
def test_a_runaway_of_five_dollars_a_minute_pages_within_15_minutes(tmp_path, limit, period, start, history):
    inputs = budget(limit, period, runaway(start, usual=0.03), start + 15, **history)
    name = named("RunningOut" if period == "day" else "FastBurn")
    play(tmp_path, inputs, quiet(PAGES, start + 3), firing(f"{PAGES},{name}", start + 15))


@pytest.mark.parametrize(("limit", "period"), [(3000, "month"), (100, "day")])
def test_the_page_ends_minutes_after_the_runaway(tmp_path, limit, period):
    inputs = budget(limit, period, runaway(0, end=15), 40)
    play(tmp_path, inputs, firing(PAGES, 15), quiet(PAGES, 40, since=21))


def test_a_leak_below_the_fast_threshold_pages_within_hours(tmp_path):
    inputs = budget(3000, "month", runaway(0, 0.6), 5 * HOUR)
    play(tmp_path, inputs, quiet(PAGES, 4 * HOUR), firing(f"{PAGES},{named('SlowBurn')}", 5 * HOUR), every=5)


@pytest.mark.parametrize(("dollars", "minute"), [(0.3, 285), (1, 52), (20, 3)])
def test_a_daily_budget_pages_before_it_is_gone(tmp_path, dollars, minute):
    inputs = budget(100, "day", runaway(0, dollars), minute)
    play(tmp_path, inputs, firing(named("RunningOut"), minute), quiet(named("Exhausted"), minute))


def test_a_burst_that_midnight_will_cut_short_pages_no_one(tmp_path):
    inputs = budget(100, "day", runaway(0, 0.5, end=60), 90, age=23 * HOUR, spent=65)
    play(tmp_path, inputs, quiet(PAGES, 90))


@pytest.mark.parametrize(
    ("limit", "period", "dollars_a_day", "days"),
    [(3000, "month", 3000 / 22, 2), (500, "week", 100, 5), (100, "day", 100, 2)],
)
def test_spending_the_whole_budget_in_office_hours_pages_no_one(tmp_path, limit, period, dollars_a_day, days):
    inputs = budget(limit, period, office_hours(dollars_a_day), days * DAY, down=range(16 * HOUR, 16 * HOUR + 5))
    play(tmp_path, inputs, quiet(PAGES, days * DAY), every=10)


@pytest.mark.parametrize(("limit", "period"), [(3000, "month"), (700, "week"), (100, "day")])
@pytest.mark.parametrize("minutes", [1, 10, 45])
def test_a_nightly_batch_of_40_dollars_pages_no_one(tmp_path, limit, period, minutes):
    inputs = budget(limit, period, lambda minute: nightly(40, minutes)(minute) + 0.04, 200)
    play(tmp_path, inputs, quiet(PAGES, 200))


@pytest.mark.parametrize(("limit", "period"), [(1300, "month"), (45, "day")])
def test_a_budget_made_for_a_batch_learns_it_in_one_night(tmp_path, limit, period):
    def spend(minute):
        return nightly(40, 20)(minute) + runaway(2 * DAY + 2 * HOUR, 0.5 if period == "day" else 2)(minute)

    inputs = budget(limit, period, spend, 2 * DAY + 140)
    page = named("Exhausted" if period == "day" else "FastBurn")
    first, second, third = firing(PAGES, 140), quiet(PAGES, 2 * DAY, since=200), firing(page, 2 * DAY + 140)
    play(tmp_path, inputs, first, second, third, every=5)


def test_yesterdays_runaway_does_not_excuse_todays(tmp_path):
    inputs = budget(3000, "month", lambda minute: 5 * (minute % DAY < 30), DAY + 15)
    play(tmp_path, inputs, firing(named("FastBurn"), DAY + 15), every=5)


@pytest.mark.parametrize(("limit", "period"), [(3000, "month"), (100, "day")])
def test_a_restart_and_a_new_period_page_no_one(tmp_path, limit, period):
    inputs = budget(limit, period, lambda _: 0.06, 120, age=-60, spent=0.95 * limit, down=range(20, 26))
    play(tmp_path, inputs, firing(named("NearlySpent"), 59), quiet(PAGES, 120), quiet('budget!=""', 120, since=61))


def test_the_80_and_100_percent_alerts_follow_the_ledger_and_outlast_a_restart(tmp_path):
    inputs = budget(100, "day", lambda _: 0.2, 200, age=-180, spent=75, down=range(150, 155))
    play(
        tmp_path,
        inputs,
        quiet(named("NearlySpent"), 24),
        firing(f'severity="warning",{named("NearlySpent")}', 25),
        quiet(PAGES, 125),
        *(firing(f"{PAGES},{named('Exhausted')}", minute) for minute in (126, 152, 179)),
        quiet(PAGES, 200, since=180),
    )


def test_a_replica_last_scraped_before_midnight_does_not_taint_the_new_day(tmp_path):
    late = budget(100, "day", lambda _: 0, 9, age=-10, spent=120, instance="b")
    play(tmp_path, [*late, *budget(100, "day", lambda _: 0, 20, age=-10, spent=120)], quiet(PAGES, 20, since=10))


@pytest.mark.parametrize(("ledger", "spent"), [("shared", 60), ("another", 120)])
def test_replicas_count_a_shared_ledger_once_and_separate_ones_together(tmp_path, ledger, spent):
    first = budget(100, "day", lambda _: 0, 5, spent=60)
    second = budget(100, "day", lambda _: 0, 5, spent=60, instance="b", ledger=ledger)
    play(tmp_path, first + second, equals("sum(budget:agentfuel_spent:ratio)", 5, spent / 100))


def test_a_runaway_spread_over_replicas_pages_once(tmp_path):
    inputs = [row for name in "abcd" for row in budget(3000, "month", runaway(0), 15, share=0.25, instance=name)]
    play(tmp_path, inputs, quiet(PAGES, 10), firing(PAGES, 15))


@pytest.mark.parametrize(("spent", "forecast"), [(1500, 3000), (2000, 4000)])
def test_a_forecast_needs_no_history_and_only_warns(tmp_path, spent, forecast):
    inputs = budget(3000, "month", lambda _: spent / (15 * DAY), 40, age=15 * DAY, spent=spent)
    outcome = firing if forecast > 3000 else quiet
    play(
        tmp_path,
        inputs,
        equals("round(sum(budget:agentfuel_forecast_usd:sum))", 40, forecast),
        outcome(f'severity="warning",{named("ForecastOverrun")}', 40),
        quiet(PAGES, 40),
    )


@pytest.mark.parametrize(
    ("limit", "period", "days", "forecast"), [(100, "day", 1, 90), (500, "week", 7, 450), (2200, "month", 7, 1970)]
)
def test_with_history_the_forecast_knows_about_nights_and_weekends(tmp_path, limit, period, days, forecast):
    evening = days * DAY + 18 * HOUR
    play(
        tmp_path,
        budget(limit, period, office_hours(90), evening),
        equals(f"count(abs(budget:agentfuel_forecast_usd:sum / {forecast} - 1) < 0.01)", evening, 1),
        quiet(named("ForecastOverrun"), evening, since=days * DAY + HOUR),
        every=60,
    )
