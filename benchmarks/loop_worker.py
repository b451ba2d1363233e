"""One contestant of the loop benchmark: `loop_worker.py peer` or `loop_worker.py URL`."""

import asyncio
import sys
import time

from traffic import prose
from workers import answer, counted_spans

INSTRUCTIONS, FOUND = prose(1000), prose(300)


def lookup(key: str) -> str:
    """Look a key up."""
    return FOUND


async def async_lookup(key: str) -> str:
    """Look a key up."""
    return FOUND


def ours(turns, function):
    script = [*(ToolCall(function.__name__, {"key": str(n)}) for n in range(turns - 1)), "Done."]
    model = ScriptedModel(script, model="gpt-4o")
    agent = agentfuel.Agent("a", model=model, instructions=INSTRUCTIONS, tools=[function], max_turns=turns)
    return agent.run, agent.arun


def theirs(turns, function):
    class Scripted(agents.Model):
        async def get_response(self, system_instructions, input, *_, **__):
            turn = len(input) // 2
            if turn < turns - 1:
                asked = {"name": function.__name__, "arguments": f'{{"key": "{turn}"}}', "call_id": f"call_{turn}"}
                item = responses.ResponseFunctionToolCall(type="function_call", **asked)
            else:
                text = responses.ResponseOutputText(type="output_text", text="Done.", annotations=[])
                item = responses.ResponseOutputMessage(
                    id="m", type="message", role="assistant", status="completed", content=[text]
                )
            with agents.generation_span(model="gpt-4o"):
                return agents.ModelResponse([item], agents.Usage(requests=1, input_tokens=99, output_tokens=9), None)

        def stream_response(self, *_, **__):
            raise NotImplementedError

    agent = agents.Agent("a", instructions=INSTRUCTIONS, model=Scripted(), tools=[agents.function_tool(function)])
    return [
        lambda prompt, run=run: run(agent, prompt, max_turns=turns)
        for run in (agents.Runner.run_sync, agents.Runner.run)
    ]


if sys.argv[1] == "peer":
    import agents
    from openai.types import responses

    class Counter(agents.TracingProcessor):
        ended = 0
        on_trace_start = on_trace_end = on_span_start = shutdown = force_flush = lambda *_: None

        def on_span_end(self, span):
            self.ended += 1

        def take(self):
            ended, self.ended = self.ended, 0
            return ended

    counter = Counter()
    agents.set_trace_processors([counter])
    build, take_spans, flush = theirs, counter.take, lambda: True
else:
    import agentfuel
    from agentfuel.testing import ScriptedModel, ToolCall

    build, take_spans, flush = ours, counted_spans(), lambda: agentfuel.flush(60)
    agentfuel.setup(sys.argv[1])


def measure(turns, runs, awaited, async_tool):
    run, arun = build(turns, async_lookup if async_tool else lookup)

    async def await_all():
        for _ in range(runs):
            await arun("Find it.")

    started = time.process_time()
    asyncio.run(await_all()) if awaited else [run("Find it.") for _ in range(runs)]
    assert flush()
    assert take_spans() >= 2 * turns * runs
    return 1e6 * (time.process_time() - started) / (turns * runs)


answer(measure)
