"""The present value of each metric, and its spelling in Prometheus's two text formats."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import accumulate

import msgspec

from agentfuel.data.catalogue import PREFIX, Metric


class Labels(dict[str, str]):
    """Labels that are spelled once rather than at every scrape, where spelling them is most of the work."""

    __slots__ = ("text",)

    def __init__(self, pairs: Iterable[tuple[str, str]] = (), base: "Labels | None" = None) -> None:
        own = dict(pairs)
        super().__init__(base | own if base else own)
        spelled = [f'{name}="{_escape(value)}"' for name, value in own.items()]
        self.text: str = ",".join([base.text, *spelled] if base else spelled)

    def plus(self, **own: str) -> "Labels":
        return Labels(own.items(), self)


def _escape(value: str) -> str:
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


class Exemplar(msgspec.Struct, frozen=True, gc=False):
    """A sampled call, its cost in dollars, and the Unix time at which it was counted."""

    trace_id: str
    span_id: str
    value: float
    at: float


class Sample(msgspec.Struct, frozen=True, gc=False):
    """One series.

    Attributes:
        value: For a histogram, the sum.
        started: The Unix time at which a counter or a histogram began.
        buckets: A histogram's count up to each edge and past the last, not cumulative.
    """

    labels: Labels
    value: float
    started: float = 0
    buckets: tuple[int, ...] = ()
    exemplar: Exemplar | None = None


class Family(msgspec.Struct, frozen=True):
    metric: Metric
    samples: list[Sample]


Samples = defaultdict[str, list[Sample]]
"""Samples by the metric's name, while they are being gathered."""

CONTENT_TYPES: Mapping[bool, str] = {
    False: "text/plain; version=0.0.4; charset=utf-8",
    True: "application/openmetrics-text; version=1.0.0; charset=utf-8",
}


def exposition(families: Iterable[Family], *, openmetrics: bool) -> bytes:
    """The body of /metrics. Only OpenMetrics can carry exemplars."""
    parts = []
    for family in families:
        metric = family.metric
        name = PREFIX + metric.name
        declared = name.removesuffix("_total") if openmetrics else name
        lines = [f"# HELP {declared} {metric.help}\n# TYPE {declared} {metric.kind}\n"]
        if metric.edges:
            edges = [f',le="{edge}"}} ' for edge in (*metric.edges, "+Inf")]
            lines += [_histogram(name, edges, sample) for sample in family.samples]
        else:
            lines += [
                f"{name}{{{s.labels.text}}} {s.value}{_exemplar(s.exemplar) if s.exemplar and openmetrics else ''}\n"
                if s.labels
                else f"{name} {s.value}\n"
                for s in family.samples
            ]
        parts.append("".join(lines).encode())
    return b"".join([*parts, b"# EOF\n"] if openmetrics else parts)


def _histogram(name: str, edges: list[str], sample: Sample) -> str:
    labels, counts = sample.labels.text, list(accumulate(sample.buckets))
    bucket = f"{name}_bucket{{{labels}"
    lines = "".join([f"{bucket}{edge}{count}\n" for edge, count in zip(edges, counts, strict=True)])
    return f"{lines}{name}_count{{{labels}}} {counts[-1]}\n{name}_sum{{{labels}}} {sample.value}\n"


def _exemplar(call: Exemplar) -> str:
    return f' # {{trace_id="{_escape(call.trace_id)}",span_id="{_escape(call.span_id)}"}} {call.value} {call.at:.3f}'
