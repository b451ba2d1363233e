"""The sidecar's HTTP server."""

from agentfuel.sidecar.server import Sidecar

__all__ = ["Sidecar"]
