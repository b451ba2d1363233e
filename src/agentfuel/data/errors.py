"""The exceptions that agentfuel raises on purpose."""

from agentfuel.data.usage import Usage


class ConfigError(ValueError):
    """A setting is wrong. The message names it, its value and the fix."""


class BudgetExceeded(Exception):
    """A model call was refused, because a run's `max_cost` or an enforced budget is spent.

    Attributes:
        spent: Dollars spent against the limit.
        limit: The limit in dollars.
        usage: The total of the run that was stopped.
        budget: The budget's name, or None for `max_cost`.
    """

    def __init__(self, spent: float, limit: float, usage: Usage | None = None, budget: str | None = None) -> None:
        Exception.__init__(self, spent, limit, usage, budget)
        self.spent, self.limit, self.usage, self.budget = spent, limit, usage or Usage(), budget

    def __str__(self) -> str:
        name = f"budget {self.budget!r}" if self.budget else "max_cost"
        return f"{name} is spent: ${self.spent:,.6g} of ${self.limit:,.6g}"


class MaxTurnsExceeded(Exception):
    """The model gave no final answer within `max_turns` calls. `usage` is what the run spent."""

    def __init__(self, max_turns: int, usage: Usage | None = None) -> None:
        super().__init__(max_turns, usage)
        self.max_turns, self.usage = max_turns, usage or Usage()

    def __str__(self) -> str:
        return f"no final answer after {self.max_turns} turns; raise max_turns if the task needs more"


class Retry(Exception):
    """Raise from a tool or an output validator to hand the message to the model and let it try again."""
