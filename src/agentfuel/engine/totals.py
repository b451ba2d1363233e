"""The ledger's spend in each present period, held in memory so that a scrape costs the same at any size of ledger.

A period is summed from the ledger once. After that it follows the journal, which lists what every sidecar adds.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from heapq import nlargest
from typing import TypeVar

from agentfuel.budgets import period_bounds
from agentfuel.data.catalogue import OVERFLOW
from agentfuel.data.records import Balance
from agentfuel.data.settings import Budget, Config, Period
from agentfuel.data.usage import NANO
from agentfuel.engine.samples import Labels, Sample, Samples
from agentfuel.engine.series import Key, call_key, call_labels
from agentfuel.ledger import Ledger, Subject
from agentfuel.ledger.entries import read_subject
from agentfuel.ledger.store import Cost

MAX_ACCOUNTS = 10_000
"""A budget with `per` sums every value, but shows only this many of the costliest, and all that are spent."""


class _Window:
    def __init__(self, period: Period, timezone: str, now: float) -> None:
        self.period, self.loaded = period, False
        self.bounds = period_bounds(period, timezone, datetime.fromtimestamp(now, UTC))
        self.start, self.end = (int(bound.timestamp()) for bound in self.bounds)

    def add(self, subject: Subject, nanousd: int) -> None:
        raise NotImplementedError


W = TypeVar("W", bound=_Window)


def _current(window: W | None, now: float) -> W | None:
    return window if window and window.start <= now < window.end else None


class _BudgetWindow(_Window):
    def __init__(self, budget: Budget, now: float) -> None:
        super().__init__(budget.period, budget.timezone, now)
        self.budget = budget
        self.spent = defaultdict(int, {} if budget.per else {budget.name: 0})

    def add(self, subject: Subject, nanousd: int) -> None:
        if account := self.budget.account(subject.backend, subject.model, subject.agent, subject.labels):
            self.spent[account] += nanousd

    def balance(self) -> Balance:
        spent: dict[str, int] = self.spent
        if len(spent) > MAX_ACCOUNTS:
            used_up = [account for account, nanousd in spent.items() if nanousd / NANO >= self.budget.limit_usd]
            spent = {name: spent[name] for name in (*nlargest(MAX_ACCOUNTS, spent, spent.__getitem__), *used_up)}
        return Balance(self.budget, {account: nanousd / NANO for account, nanousd in spent.items()}, *self.bounds)


class _SpendWindow(_Window):
    """Spend by label set. The day and the month share `label_sets`, and so one limit."""

    def __init__(self, period: Period, config: Config, label_sets: dict[Key, Labels], now: float) -> None:
        super().__init__(period, config.timezone, now)
        self.label_sets, self._config, self._names = label_sets, config, call_labels(config.labels)
        self.spent: defaultdict[Key, int] = defaultdict(int)

    def add(self, subject: Subject, nanousd: int) -> None:
        key = call_key(subject.backend, subject.model, subject.agent, subject.labels, self._config.labels)
        if key not in self.label_sets and len(self.label_sets) >= self._config.max_series:
            key = (OVERFLOW,) * len(key)
        if key not in self.label_sets:
            self.label_sets[key] = Labels(zip(self._names, key, strict=True))
        self.spent[key] += nanousd


class Totals:
    """Sums as of the ledger's batch number `serial`. Not thread-safe.

    Args:
        earlier: Level totals of the same configuration. Their periods that have not ended are not summed again.
    """

    def __init__(self, config: Config, now: float, earlier: "Totals | None" = None) -> None:
        self.config, self.ledger_id, self.serial = config, "", -1
        self.month: _SpendWindow = _current(earlier and earlier.month, now) or _SpendWindow("month", config, {}, now)
        label_sets = self.month.label_sets
        self.day: _SpendWindow = _current(earlier and earlier.day, now) or _SpendWindow("day", config, label_sets, now)
        self.budgets: list[_BudgetWindow] = [
            _current(earlier and earlier.budgets[index], now) or _BudgetWindow(budget, now)
            for index, budget in enumerate(config.budgets)
        ]
        self._windows: list[_Window] = [self.month, self.day, *self.budgets]

    def holds(self, now: float) -> bool:
        """Whether these are still the present periods."""
        return all(_current(window, now) for window in self._windows)

    def load(self, ledger: Ledger) -> None:
        """Sum the ledger, inside a transaction, with one query for each distinct period."""
        alike = defaultdict(list)
        for window in self._windows:
            if not window.loaded:
                alike[window.start, window.end].append(window)
                window.loaded = True
        for (start, end), windows in alike.items():
            for text, nanousd in ledger.costs_between(start, end):
                subject = read_subject(text)
                for window in windows:
                    window.add(subject, nanousd)
        self.ledger_id, self.serial = ledger.id, ledger.serial

    def follow(self, costs: Iterable[Cost]) -> None:
        """Add the ledger's next batch."""
        for slot, text, nanousd in costs:
            subject = read_subject(text)
            for window in self._windows:
                if window.start <= slot < window.end:
                    window.add(subject, nanousd)
        self.serial += 1

    def accounts(self, slot: int, subject: Subject) -> Iterator[tuple[Budget, str]]:
        """Where such a call burns budget. One that comes in late, from an earlier period, burns none."""
        for window in self.budgets:
            account = window.budget.account(subject.backend, subject.model, subject.agent, subject.labels)
            if account and slot >= window.start:
                yield window.budget, account

    def balances(self) -> list[Balance]:
        return [window.balance() for window in self.budgets]

    def collect(self, samples: Samples) -> None:
        for window in self.budgets:
            for account, spent in window.balance().spent_usd.items():
                labels = Labels().plus(budget=account, period=window.period, ledger=self.ledger_id)
                samples["budget_limit_usd"].append(Sample(labels, window.budget.limit_usd))
                samples["budget_spent_usd"].append(Sample(labels, spent))
                samples["budget_period_start_timestamp_seconds"].append(Sample(labels, window.start))
                samples["budget_period_end_timestamp_seconds"].append(Sample(labels, window.end))
        for spend in (self.day, self.month):
            for key, nanousd in spend.spent.items():
                labels = spend.label_sets[key].plus(period=spend.period, ledger=self.ledger_id)
                samples["period_cost_usd"].append(Sample(labels, nanousd / NANO))
