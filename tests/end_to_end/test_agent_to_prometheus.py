"""The whole way of the data: the agent loop, a real Ollama, the sidecar and a real Prometheus."""

import json

from support.programs import get, run_python, until
from support.rotel import attributes, rotel
from support.servers import prometheus, query, sidecar

# The application notes what Ollama reports where the SDK hands it over, apart from all that agentfuel reads.
APPLICATION = """
import asyncio, json
import agentfuel
from openai.resources.chat.completions import AsyncCompletions, Completions

reported = []
def note(reply):
    reported.append([reply.usage.prompt_tokens, reply.usage.completion_tokens])
    return reply
create, acreate = Completions.create, AsyncCompletions.create
Completions.create = lambda *args, **kwargs: note(create(*args, **kwargs))
async def noting(*args, **kwargs):
    return note(await acreate(*args, **kwargs))
AsyncCompletions.create = noting

@agentfuel.tool
def count_crates(dock: str) -> int:
    "Count the crates at a dock."
    return 7

agentfuel.setup()
agent = agentfuel.Agent("clerk", model="ollama/smol", instructions="You are a terse clerk.", tools=[count_crates])

@agent.output_validator
def ask_twice(context: agentfuel.Context, output):
    if context.step == 0:
        raise agentfuel.Retry("Say it again.")
    return output

results = [agent.run("Name a colour."), asyncio.run(agent.arun("Name a river in France."))]
usages = [[result.usage.input_tokens, result.usage.output_tokens, result.usage.model_calls] for result in results]
print(json.dumps([reported, usages, results[-1].context.to_payload()]))
"""


def test_prometheus_the_spans_and_the_result_all_have_what_ollama_reported(ollama_url, tmp_path):
    with (
        sidecar(tmp_path / "sidecar") as server,
        prometheus(tmp_path / "prometheus", server.url) as prometheus_url,
        rotel(tmp_path / "rotel") as received,
    ):
        settings = {"AGENTFUEL_URL": server.url, "OLLAMA_HOST": ollama_url, **received.env()}
        reported, usages, context = json.loads(run_python(APPLICATION, tmp_path, **settings).stdout)
        assert len(reported) == 4
        assert min(min(counts) for counts in reported) > 0

        assert usages == [[*map(sum, zip(*run, strict=True)), 2] for run in (reported[:2], reported[2:])]

        until(lambda: len(received.spans()) == 6)
        calls = sorted(
            (span for span in received.spans() if span.name == "chat smol"), key=lambda s: s.end_time_unix_nano
        )
        names = "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"
        assert [[attributes(span)[name] for name in names] for span in calls] == reported

        def stored(name):
            series = query(prometheus_url, f'sum(agentfuel_{name}{{backend="ollama",model="smol",agent="clerk"}})')
            return float(series[0]["value"][1]) if series else None

        until(lambda: stored("model_calls_total") == 4)
        assert [stored("input_tokens_total"), stored("output_tokens_total")] == [*map(sum, zip(*reported, strict=True))]

        (loaded,) = json.loads(get(f"{ollama_url}/api/ps"))["models"]
        assert stored("context_window_tokens") == context["context_window"] == loaded["context_length"]
        assert stored("context_used_tokens") == max(reported[1][0], reported[3][0])
        assert context["total_tokens"] == reported[3][0]
        assert not stored("context_truncations_total")
