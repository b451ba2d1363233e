from pydantic_ai import Agent

print(Agent("openai:gpt-4o").run_sync("Name a colour.").output)
