"""CPU per turn of the agent loop with a scripted model, beside the traced OpenAI Agents SDK."""

import statistics
import sys
from importlib.metadata import version

from table import Row
from workers import environment, sidecar, worker

ROUNDS = 7
STYLES = {"`run`": (False, False), "`arun`": (True, True), "`arun` with a sync tool": (True, False)}


def rows():
    python, table = environment("openai-agents", [f"openai-agents=={version('openai-agents')}"]), []
    with (
        sidecar() as url,
        worker(sys.executable, "loop_worker.py", url) as ours,
        worker(python, "loop_worker.py", "peer") as theirs,
    ):
        for style, how in STYLES.items():
            for turns in 10, 100:
                pairs = [(ours(turns, 1000 // turns, *how), theirs(turns, 200 // turns, *how)) for _ in range(ROUNDS)]
                mine, peer = map(statistics.median, zip(*pairs, strict=True))
                table.append(Row(f"Agent turn, {turns} turns, {style}", mine, "OpenAI Agents SDK", peer, "µs", 0.1))
    return table
