"""The demo on a real model: short questions, one at a time, so that a laptop keeps up."""

import asyncio
from itertools import cycle

from agentfuel import Agent
from agentfuel.data.errors import ConfigError

LIMIT_USD = 1

_QUESTIONS = (
    ("support", "support", "A customer's parcel is late. Write the reply."),
    ("researcher", "search", "What is a context window?"),
    ("support", "support", "A customer was charged twice. Write the reply."),
    ("researcher", "search", "Why do cached tokens cost less?"),
)


async def converse(model: str, speed: float) -> None:
    """Return once the limit is spent. There are no tools, because many small models refuse a request with any."""
    spent_usd = 0.0
    for name, team, question in cycle(_QUESTIONS):
        agent = Agent(name, model=model, instructions="Answer in one sentence.", labels={"team": team})
        try:
            spent_usd += (await agent.arun(question)).usage.total_cost_usd
        except ConfigError:
            raise
        except Exception as error:
            hint = " Is Ollama running at OLLAMA_HOST, and has it pulled the model?" * model.startswith("ollama/")
            raise ConfigError(f"--model {model} failed: {error}{hint}") from error
        if spent_usd >= LIMIT_USD:
            return
        await asyncio.sleep(3 / speed)
