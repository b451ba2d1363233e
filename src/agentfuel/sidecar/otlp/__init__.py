"""OTLP/HTTP in: the spans of GenAI libraries, and Claude Code's events."""

from agentfuel.sidecar.otlp.receiver import routes

__all__ = ["routes"]
