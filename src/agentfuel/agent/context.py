"""What a run shows its tools, and what it gives back."""

from dataclasses import dataclass, field
from typing import Any

from agentfuel.agent.memory import MemoryProto
from agentfuel.data.conversation import Message
from agentfuel.data.snapshot import ContextUsage
from agentfuel.data.usage import Usage


@dataclass
class Context:
    """Given to tools and validators, and never sent to the model.

    Attributes:
        usage: The run's live total.
        messages: The transcript so far, in OpenAI's form.
        retry: How many times a tool or a validator has raised `Retry`.
        step: The turn, from 0.
    """

    deps: Any = None
    usage: Usage = field(default_factory=Usage)
    messages: list[Message] = field(default_factory=list)
    retry: int = 0
    step: int = 0
    session_id: str | None = None
    memory: MemoryProto | None = None


@dataclass
class Result:
    """The end of a run.

    Attributes:
        output: The final answer, as the validators left it.
        context: The window at the last call. None if the server reported no usage.
    """

    output: Any
    usage: Usage
    messages: list[Message]
    context: ContextUsage | None
