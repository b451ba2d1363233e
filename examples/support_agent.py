"""An agent with a tool and a cost limit, which serves its own metrics. It needs no key: the model is scripted."""

import urllib.request

import agentfuel
from agentfuel.testing import ScriptedModel, ToolCall


@agentfuel.tool
def order_status(ctx: agentfuel.Context, order_id: str) -> str:
    """Look an order up."""
    return ctx.deps.get(order_id, "no such order")


url = agentfuel.setup(port=0)
model = ScriptedModel([ToolCall("order_status", {"order_id": "A7"}), "It has shipped."], model="gpt-4o")
agent = agentfuel.Agent("support", model=model, tools=[order_status], labels={"team": "care"}, max_cost=0.10)
print(agent.run("Where is order A7?", deps={"A7": "shipped"}).output)

agentfuel.flush()
with urllib.request.urlopen(f"{url}/metrics") as page:
    print(*(line for line in page.read().decode().splitlines() if line.startswith("agentfuel_co")), sep="\n")
