import pytest
from support.promtool import DAY, HOUR, PAGES, budget, equals, firing, play, quiet

SAME_SIZE = pytest.mark.parametrize(("limit", "period"), [(3000, "month"), (700, "week"), (100, "day")])


def named(name):
    return f'alertname="AgentfuelBudget{name}",budget="teams/search"'


def runaway(start, dollars=5, end=10**6, usual=0.0):
    return lambda minute: usual + dollars * (start <= minute < end)


def office_hours(dollars_a_day):
    return lambda minute: dollars_a_day / 480 * (minute // DAY % 7 < 5 and 9 * HOUR <= minute % DAY < 17 * HOUR)


@SAME_SIZE
@pytest.mark.parametrize(
    ("start", "history"),
    [
        (120, {}),
        (120, {"scrapes": 4}),
        (0, {}),
        (120, {"down": range(117, 120)}),
        (120, {"down": range(124, 126)}),
        (60, {"age": -65}),
        (60, {"age": -72}),
    ],
    ids=["usual", "15 s scrapes", "no history", "after a restart", "restart midway", "new period", "end of a period"],
)
def test_a_runaway_of_five_dollars_a_minute_pages_within_15_minutes(tmp_path, limit, period, start, history):
    inputs = budget(limit, period, runaway(start, usual=0.03), start + 15, **history)
    page = firing(f"{PAGES},{named('FastBurn')}", start + 15)
    play(tmp_path, inputs, quiet(PAGES, start + 11), page, scrapes=history.get("scrapes", 1))


@SAME_SIZE
@pytest.mark.parametrize(("dollars", "minutes"), [(5, 14), (5, 19), (80 / 30, 30)])
def test_nothing_spent_yesterday_excuses_a_runaway(tmp_path, limit, period, dollars, minutes):
    inputs = budget(limit, period, lambda m: runaway(0, dollars, end=minutes)(m) + runaway(DAY)(m), DAY + 15)
    play(tmp_path, inputs, firing(named("FastBurn"), DAY + 15), every=15)


def test_a_runaway_late_in_a_daily_budget_pages_as_it_passes_the_limit(tmp_path):
    inputs = budget(100, "day", runaway(0), 7, age=18 * HOUR, spent=70)
    play(tmp_path, inputs, quiet(PAGES, 6), firing(f"{PAGES},{named('Exhausted')}", 7))


@pytest.mark.parametrize(("limit", "period"), [(3000, "month"), (100, "day")])
def test_the_page_ends_minutes_after_the_runaway(tmp_path, limit, period):
    inputs = budget(limit, period, runaway(0, end=15), 40)
    play(tmp_path, inputs, firing(PAGES, 15), quiet(PAGES, 40, since=21))


def test_a_leak_below_the_fast_threshold_pages_within_hours(tmp_path):
    inputs = budget(3000, "month", runaway(0, 0.6), 5 * HOUR)
    play(tmp_path, inputs, quiet(PAGES, 4 * HOUR), firing(f"{PAGES},{named('SlowBurn')}", 5 * HOUR), every=5)


@pytest.mark.parametrize(
    ("dollars", "minute", "name"), [(0.3, 275, "RunningOut"), (0.9, 80, "RunningOut"), (2, 31, "FastBurn")]
)
def test_a_daily_budget_pages_before_it_is_gone(tmp_path, dollars, minute, name):
    inputs = budget(100, "day", runaway(0, dollars), minute)
    play(tmp_path, inputs, firing(f"{PAGES},{named(name)}", minute), quiet(named("Exhausted"), minute))


def test_a_leak_that_midnight_will_cut_short_pages_no_one(tmp_path):
    inputs = budget(100, "day", runaway(0, 0.5, end=120), 150, age=22 * HOUR, spent=35)
    play(tmp_path, inputs, quiet(PAGES, 150))


@pytest.mark.parametrize(
    ("limit", "period", "dollars_a_day", "days"),
    [(3000, "month", 3000 / 22, 2), (500, "week", 100, 5), (100, "day", 100, 2)],
)
def test_spending_the_whole_budget_in_office_hours_pages_no_one(tmp_path, limit, period, dollars_a_day, days):
    inputs = budget(limit, period, office_hours(dollars_a_day), days * DAY, down=range(16 * HOUR, 16 * HOUR + 5))
    play(tmp_path, inputs, quiet(PAGES, days * DAY), every=10)


@SAME_SIZE
@pytest.mark.parametrize(("minutes", "scrapes"), [(1, 1), (1, 4), (10, 2), (60, 1)])
@pytest.mark.parametrize(
    ("hour", "spent", "usual"),
    [(2, 0, 0.04), (12, 10, 0.2), (20, 59, 0), (23.5, 50, 0.04)],
    ids=["at night", "in busy hours", "up to 99% of a day", "before midnight"],
)
def test_a_batch_of_40_dollars_pages_no_one(tmp_path, limit, period, minutes, scrapes, hour, spent, usual):
    spend, end = runaway(120, 40 / minutes, end=120 + minutes, usual=usual), 120 + minutes + 10
    inputs = budget(limit, period, spend, end, age=int(hour * HOUR) - 120, spent=spent, scrapes=scrapes)
    play(tmp_path, inputs, quiet(PAGES, end), scrapes=scrapes)


@SAME_SIZE
def test_a_batch_that_is_all_a_new_counter_has_seen_pages_no_one(tmp_path, limit, period):
    play(tmp_path, budget(limit, period, runaway(0, 40), 1), quiet(PAGES, 5))


def test_an_evening_batch_pages_neither_on_its_first_night_nor_after_a_night_off(tmp_path):
    def spend(minute):
        return office_hours(25)(minute) + runaway(20 * HOUR, 4, end=20 * HOUR + 10)(minute % (2 * DAY))

    play(tmp_path, budget(100, "day", spend, 3 * DAY), quiet(PAGES, 3 * DAY), every=10)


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
