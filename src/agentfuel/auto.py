"""The entry point that `opentelemetry-instrument` loads."""

from agentfuel.integrations.clients import instrument, uninstrument
from agentfuel.wiring import setup


class Instrumentor:
    def instrument(self, **_options: object) -> None:
        setup()
        instrument()

    def uninstrument(self, **_options: object) -> None:
        uninstrument()
