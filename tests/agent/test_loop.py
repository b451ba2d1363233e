import asyncio
import threading

import pytest

import agentfuel
from agentfuel import Agent, BudgetExceeded, ConfigError, Context, MaxTurnsExceeded, Memory, Retry, tool
from agentfuel.testing import ScriptedModel, ToolCall, Turn

DIME = {"input_tokens": 40_000, "output_tokens": 0}


@pytest.fixture(params=["run", "arun"])
def run(request):
    return lambda agent, prompt="Hi.", **options: (
        agent.run(prompt, **options) if request.param == "run" else asyncio.run(agent.arun(prompt, **options))
    )


def agent_of(script, **options):
    return Agent("helper", model=ScriptedModel(script, model="gpt-4o"), **options)


@tool
def add(a: int, b: int = 1) -> int:
    return a + b


def tool_replies(result):
    return [message["content"] for message in result.messages if message["role"] == "tool"]


def test_tools_see_the_live_context_and_their_results_go_to_the_model(run):
    seen = []

    async def look(ctx: Context, key: str):
        await asyncio.sleep(0)
        seen.append((ctx.step, ctx.usage.model_calls, ctx.session_id, ctx.messages[-1]["role"]))
        return {"found": ctx.deps[key]}

    script = [ToolCall("add", {"a": "2"}), ToolCall("look", {"key": "k"}), "Done."]
    result = run(agent_of(script, tools=[add, look], instructions="Be brief."), deps={"k": "é"}, session_id="s")
    assert (result.output, result.usage.model_calls, seen) == ("Done.", 3, [(1, 2, "s", "assistant")])
    assert tool_replies(result) == ["3", '{"found":"é"}']
    assert [message["role"] for message in result.messages] == [
        "system",
        "user",
        *["assistant", "tool"] * 2,
        "assistant",
    ]
    assert sum(row.tokens for row in result.context.categories) == result.context.context_window == 128_000


@pytest.mark.parametrize(
    ("call", "told", "name"),
    [
        (ToolCall("subtract"), "unknown tool 'subtract'; the tools are: add, fail", "unknown"),
        (ToolCall("add", '{"a": '), "invalid arguments: Invalid JSON", "add"),
        (ToolCall("add", "[1]"), "invalid arguments", "add"),
        (ToolCall("add", {"a": "two"}), "a: Input should be a valid integer", "add"),
        (ToolCall("add", {"a": 1, "c": 1}), "c: Extra inputs", "add"),
        (ToolCall("fail", ""), "Error: OSError: private ?", "fail"),
    ],
)
def test_a_failed_tool_call_goes_back_to_the_model(run, records, spans, call, told, name):
    def fail():
        raise OSError("private \udc80")

    result = run(agent_of([call, "Sorry."], tools=[add, fail]))
    assert told in tool_replies(result)[0]
    assert [(r.tool, r.outcome) for r in records if hasattr(r, "tool")] == [(name, "error")]
    assert "private" not in "".join(span.to_json() for span in spans())


def test_a_validator_can_ask_again_and_change_the_output(run):
    agent = agent_of(["many", "7"])

    @agent.output_validator
    async def number(ctx, output):
        if not output.isdigit():
            raise Retry("Digits only.")
        return int(output), ctx.retry

    agent.output_validator(lambda output: None)
    result = run(agent)
    assert (result.output, result.messages[-2]["content"]) == ((7, 1), "Retry: Digits only.")


def test_retries_are_shared_by_the_run_and_one_more_reaches_the_caller(run):
    counts = []

    def picky(ctx: Context):
        counts.append(ctx.retry)
        raise Retry("Again.")

    with pytest.raises(Retry, match="retries=2"):
        run(agent_of(lambda _: ToolCall("picky"), tools=[picky], retries=2))
    assert counts == [0, 1, 2]


def test_max_turns_stops_an_endless_run(run, records):
    with pytest.raises(MaxTurnsExceeded) as caught:
        run(agent_of(lambda _: ToolCall("add", {"a": 1}), tools=[add], max_turns=3))
    assert (caught.value.usage.model_calls, records[-1].outcome) == (3, "max_turns")


@pytest.mark.parametrize(("limit", "calls"), [(0, 0), (0.25, 3), (0.3, 3)])
def test_max_cost_stops_a_run(run, records, limit, calls):
    with pytest.raises(BudgetExceeded) as caught:
        run(agent_of(lambda _: Turn(None, [ToolCall("add", {"a": 1})], **DIME), tools=[add], max_cost=limit))
    error = caught.value
    assert (error.spent, error.limit, error.usage.model_calls) == (calls / 10, limit, calls)
    assert records[-1].outcome == "budget_exceeded"


def test_a_cost_limit_needs_a_price(run):
    with pytest.raises(ConfigError, match=r"'house-model' has no price.*prices:"):
        run(Agent("a", model=ScriptedModel(["Hi."], model="house-model"), max_cost=1))
    assert run(Agent("a", model=ScriptedModel(["Hi."], provider="ollama"), max_cost=1)).usage.unpriced_calls == 0
    assert run(Agent("a", model=ScriptedModel(["Hi."]))).usage.unpriced_calls == 1


def test_a_sub_agent_spends_from_its_callers_limit(run):
    inner = agent_of([Turn("Found.", **DIME)])

    def delegate():
        return inner.run("Look.").output

    with pytest.raises(BudgetExceeded) as caught:
        run(agent_of(lambda _: Turn(None, [ToolCall("delegate")], **DIME), tools=[delegate], max_cost=0.35))
    assert caught.value.spent == 0.4


def test_concurrent_runs_never_mix_their_tallies():
    async def reply(ctx):
        await asyncio.sleep(0)
        return Turn("Done.", [ToolCall("add", {"a": 1})] if ctx.step < 2 else [], input_tokens=ctx.deps)

    agent = agent_of(reply, tools=[add])

    async def main():
        tasks = [agent.arun("Hi.", deps=n) if n % 2 else asyncio.to_thread(agent.run, "Hi.", deps=n) for n in range(40)]
        return await asyncio.gather(*tasks)

    with agentfuel.track("all") as outer:
        assert [result.usage.input_tokens for result in asyncio.run(main())] == [3 * n for n in range(40)]
    assert outer.usage.input_tokens == 3 * sum(range(40))


def test_run_works_inside_an_event_loop_and_otherwise_keeps_tools_on_the_callers_thread():
    def where():
        return asyncio.run(asyncio.sleep(0, threading.current_thread().name))

    agent = agent_of([ToolCall("where"), "Done."], tools=[where])

    async def notebook():
        with agentfuel.track("cell") as cell:
            return agent.run("Hi.").output, cell.usage.model_calls

    assert asyncio.run(notebook()) == ("Done.", 2)
    assert tool_replies(agent.run("Hi.")) == ["MainThread"]


def test_memory_keeps_facts_for_all_and_a_transcript_for_each_session(run):
    def note(ctx: Context):
        ctx.memory.remember("Colour", "green")

    async def recall(ctx: Context):
        await ctx.memory.remember("size", "large")
        return await ctx.memory.recall("colour")

    agent = agent_of([ToolCall("note"), ToolCall("recall"), "Done."], tools=[note, recall], memory=Memory())
    first = run(agent, "One.", session_id="a")
    assert tool_replies(first) == ["null", '["green"]']
    assert run(agent, "Two.", session_id="a").messages[:7] == [*first.messages, {"role": "user", "content": "Two."}]
    assert len(run(agent, "Three.", session_id="b").messages) == 6


def test_spans_form_one_tree_and_totals_are_not_named_like_calls(run, spans):
    result = run(agent_of([ToolCall("add", {"a": 1}), "Done."], tools=[add], backend="eu", labels={"team": "search"}))
    *children, root = spans()
    assert [span.name for span in spans()] == ["chat gpt-4o", "execute_tool add", "chat gpt-4o", "invoke_agent helper"]
    assert {span.parent.span_id for span in children} == {root.context.span_id}
    assert root.attributes["agentfuel.usage.total_cost_usd"] == result.usage.total_cost_usd > 0
    assert not [name for name in root.attributes if name.startswith("gen_ai.usage")]
    for span in children[-1], root:
        rows = [
            span.attributes[f"agentfuel.context.category.{name}"]
            for name in ("system_prompt", "tools", "messages", "free_space")
        ]
        assert rows == [row.tokens for row in result.context.categories]
    assert (children[0].attributes["agentfuel.backend"], children[0].attributes["agentfuel.label.team"]) == (
        "eu",
        "search",
    )


@pytest.mark.parametrize(
    "options", [{"max_cost": "$2"}, {"max_cost": float("nan")}, {"max_turns": 0}, {"tools": [add, add.function]}]
)
def test_a_bad_setting_is_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        agent_of([], **options)
