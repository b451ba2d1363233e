import os

from agentroute import Agent

base_url = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1")
agent = Agent("painter", model="gpt-4o", base_url=base_url, api_key=os.environ["OPENAI_API_KEY"])
print(agent.run("Name a colour.").output)
