"""The durable record of spend, in SQLite or PostgreSQL."""

from agentfuel.ledger.database import LedgerError
from agentfuel.ledger.entries import Entry, Subject
from agentfuel.ledger.store import Ledger

__all__ = ["Entry", "Ledger", "LedgerError", "Subject"]
