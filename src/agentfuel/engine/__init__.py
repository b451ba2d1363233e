"""The sidecar's side: commit records to the ledger, then count them."""

from agentfuel.engine.core import Engine
from agentfuel.engine.decoding import BatchError

__all__ = ["BatchError", "Engine"]
