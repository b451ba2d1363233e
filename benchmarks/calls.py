"""CPU added to a model call, beside other instrumentations."""

import statistics
import sys
from collections import defaultdict
from contextlib import ExitStack
from importlib.metadata import version

from table import Row
from workers import environment, sidecar, worker

ROUNDS = 6
SIZES = {"small": "2 messages", "large": "200 messages, 20 tools", "stream": "200-chunk stream"}
CALLS = {"small": 400, "large": 60, "stream": 60, "growing": 60, "huge": 60}
PEERS = {
    "openai-v2": ["opentelemetry-instrumentation-openai-v2==2.4b0", "opentelemetry-util-genai==0.4b0"],
    "genai-openai": ["opentelemetry-instrumentation-genai-openai==1.3b0"],
    "OpenLLMetry": ["opentelemetry-instrumentation-openai==0.62.4"],
    "OpenInference": ["openinference-instrumentation-openai==0.1.81"],
}
PATHS = {
    "Async OpenAI": ("pushing", "openai", True),
    "Anthropic": ("pushing", "anthropic", False),
    "Ollama": ("pushing", "ollama", False),
    "Serving in-process": ("embedded", "openai", False),
}


def typical(samples):
    """The mean of the middle half. A collection of the SDK's garbage, in either call of a pair, is far outside it."""
    return statistics.mean(sorted(samples)[len(samples) // 4 : -len(samples) // 4])


def rows():
    shared = ["httpx", *(f"{name}=={version(name)}" for name in ("openai", "httpx2", "opentelemetry-sdk"))]
    trials = [(who, "openai", False, size) for size in SIZES for who in ("pushing", *PEERS)]
    trials += [(*path, size) for size in SIZES for path in PATHS.values()]
    trials += [("pushing", "openai", False, size) for size in ("growing", "huge")]
    samples = defaultdict(list)
    with ExitStack() as stack:
        commands = {name: (environment(name, [*shared, *packages]), "peer") for name, packages in PEERS.items()}
        commands |= {
            "pushing": (sys.executable, stack.enter_context(sidecar())),
            "embedded": (sys.executable, "embedded"),
        }
        ask = {
            who: stack.enter_context(worker(python, "call_worker.py", role)) for who, (python, role) in commands.items()
        }
        for who, *question in trials:
            ask[who](*question, 4)
        for _ in range(ROUNDS):
            for who, *question in trials:
                samples[who, *question] += ask[who](*question, CALLS[question[-1]])
    added = {trial: typical(values) for trial, values in samples.items()}
    ours = {size: added["pushing", "openai", False, size] for size in CALLS}

    table = []
    for size, words in SIZES.items():
        theirs, peer = min((added[peer, "openai", False, size], peer) for peer in PEERS)
        table.append(Row(f"OpenAI call, {words}", ours[size], peer, theirs, "µs", 0.5))
    for name, path in PATHS.items():
        table += [Row(f"{name}, {SIZES[s]}", added[*path, s], "our OpenAI call", ours[s], "µs", 2) for s in SIZES]
    return [
        *table,
        Row("A conversation that grows to 200 messages", ours["growing"], "our OpenAI call", ours["large"], "µs", 2),
        Row("A 1 MB request", ours["huge"], "our 100 KB call", ours["large"], "µs", 10),
    ]
