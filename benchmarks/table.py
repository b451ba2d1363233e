"""One line of the results, and how the lines are printed."""

from typing import NamedTuple


class Row(NamedTuple):
    """Our figure beside another. The ratio of the two should be at most `target`, or at least that with `at_least`."""

    what: str
    ours: float
    peer: str
    theirs: float
    unit: str
    target: float
    at_least: bool = False


HEADER = "| What | agentfuel | Compared with | Ratio | Target |\n|---|---|---|---|---|"


def line(row: Row) -> str:
    ratio = row.ours / row.theirs
    met = ratio >= row.target if row.at_least else ratio <= row.target
    target = f"{'≥' if row.at_least else '≤'} {row.target:g}{'' if met else ', **missed**'}"
    theirs = f"{row.theirs:,.0f} {row.unit}, {row.peer}"
    return f"| {row.what} | {row.ours:,.0f} {row.unit} | {theirs} | {ratio:.2f} | {target} |"
