"""Where spans go: the application's tracer provider, or else one made from the OTEL_* variables."""

import os
import threading
from contextlib import suppress
from queue import SimpleQueue

from opentelemetry import trace

from agentfuel.data.errors import ConfigError

SCOPE = "agentfuel"


class Tracing:
    """Our own provider is never made the global one, so an application can still set its own after `setup()`."""

    def __init__(self) -> None:
        self._own: trace.TracerProvider | None = None
        self._global: trace.TracerProvider | None = None
        self._provider: trace.TracerProvider = trace.NoOpTracerProvider()
        self._tracer: trace.Tracer = trace.NoOpTracer()
        self._flushes: SimpleQueue[SimpleQueue[bool]] | None = None

    @property
    def has_own_provider(self) -> bool:
        return self._own is not None

    def tracer(self) -> trace.Tracer:
        provider = trace.get_tracer_provider()
        if provider is not self._global:
            unset = isinstance(provider, trace.ProxyTracerProvider)
            self._provider = (self._own if unset else None) or provider
            self._tracer = self._provider.get_tracer(SCOPE)
            self._global = provider
        return self._tracer

    def set_up(self) -> None:
        if self._own is None and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            self._own, self._global = _provider_from_environment(), None
            self.after_fork()

    def after_fork(self) -> None:
        self._flushes = None
        if self._own:
            # Python 3.12 starts no thread once it has begun to exit.
            self._start_flusher()

    def flush(self, *, own_only: bool = False) -> SimpleQueue[bool]:
        """Flush on a thread, since an exporter can take much longer than it is given. The queue gets the result."""
        result: SimpleQueue[bool] = SimpleQueue()
        self.tracer()
        if not hasattr(self._provider, "force_flush") or (own_only and self._provider is not self._own):
            result.put(True)
        else:
            (self._flushes or self._start_flusher()).put(result)
        return result

    def _start_flusher(self) -> SimpleQueue[SimpleQueue[bool]]:
        flushes = self._flushes = SimpleQueue()

        def work() -> None:
            for result in iter(flushes.get, None):
                flushed = False
                with suppress(Exception):
                    flushed = self._provider.force_flush()  # type: ignore[attr-defined]
                result.put(bool(flushed))

        threading.Thread(target=work, name="agentfuel_flush", daemon=True).start()
        return flushes


def _provider_from_environment() -> trace.TracerProvider | None:
    """None unless an exporter or an endpoint is set: we make no network call that the user did not configure."""
    setting = os.environ.get
    endpoint = setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or setting("OTEL_EXPORTER_OTLP_ENDPOINT")
    names = {name.strip().lower() for name in (setting("OTEL_TRACES_EXPORTER") or "").split(",")} - {""}
    if "none" in names or not (names or endpoint):
        return None

    from importlib.metadata import entry_points

    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    protocol = setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or setting("OTEL_EXPORTER_OTLP_PROTOCOL") or ""
    otlp = "otlp_proto_grpc" if protocol.strip().lower() == "grpc" else "otlp_proto_http"
    exporters = entry_points(group="opentelemetry_traces_exporter")
    # Its own shutdown can hold up an exit for 30 s when the collector is down.
    provider = TracerProvider(shutdown_on_exit=False)
    for name in names or {"otlp"}:
        if name not in exporters.names:
            raise ConfigError(f"OTEL_TRACES_EXPORTER is {name!r}; use one of {', '.join(sorted(exporters.names))}")
        provider.add_span_processor(BatchSpanProcessor(exporters[otlp if name == "otlp" else name].load()()))
    return provider
