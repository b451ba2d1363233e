"""Split a call's input into system prompt, tools and messages, and notice when some of it was dropped."""

from agentfuel.tracker.tracker import ContextTracker, Split

__all__ = ["ContextTracker", "Split"]
