from agents import Agent, Runner

print(Runner.run_sync(Agent(name="painter", model="gpt-4o"), "Name a colour.").final_output)
