"""The loop through the real SDKs."""

import asyncio
import os

import anthropic
import pytest
from support.models import GPT_4O_USD, TEXT

import agentfuel
from agentfuel import Agent, ConfigError


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("OPENAI", "ANTHROPIC", "OPENROUTER", "OLLAMA"))]:
        monkeypatch.delenv(name)


def add(a: int, b: int) -> int:
    """Add."""
    return a + b


@pytest.mark.parametrize("is_async", [False, True])
def test_a_tool_round_trip_through_openai_counts_once_while_instrumented(models, spans, is_async):
    models.messages.append(
        {"content": None, "tool_calls": [{"function": {"name": "add", "arguments": {"a": 1, "b": 2}}}]}
    )
    agent = Agent("a", model="gpt-4o", base_url=f"{models.url}/v1", tools=[add], instructions="Be brief.")
    agentfuel.instrument()
    try:
        results = [asyncio.run(agent.arun("Hi.", deps="private")) if is_async else agent.run("Hi.") for _ in range(2)]
    finally:
        agentfuel.uninstrument()
    assert [(r.output, r.usage.total_cost_usd) for r in results] == [
        (TEXT, pytest.approx(n * GPT_4O_USD)) for n in (2, 1)
    ]
    *_, asked, answered = models.requests[1]["messages"]
    assert answered == {"role": "tool", "tool_call_id": asked["tool_calls"][0]["id"], "content": "3"}
    assert models.requests[0]["tools"][0]["function"]["name"] == "add"
    assert sum(span.name == "chat gpt-4o" for span in spans()) == 3


@pytest.mark.parametrize("is_async", [False, True])
def test_claude_gets_its_own_api_and_a_full_model_id(models, monkeypatch, spans, is_async):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", models.url)
    uses = [{"type": "tool_use", "id": f"t{n}", "name": "add", "input": {"a": n, "b": 1}} for n in (1, 2)]
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, *uses]
    models.messages.append(blocks)
    agent = Agent("a", model="claude-sonnet-4", tools=[add], instructions="Be brief.")
    result = asyncio.run(agent.arun("Hi.")) if is_async else agent.run("Hi.")
    request = models.requests[1]
    assert (request["model"], request["system"], result.output) == ("claude-sonnet-4-20250514", "Be brief.", TEXT)
    assert request["messages"][1:] == [
        {"role": "assistant", "content": blocks},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": f"t{n}", "content": f"{n + 1}"} for n in (1, 2)],
        },
    ]
    assert result.usage.total_cost_usd == pytest.approx(2 * (1000 * 3e-6 + 50 * 15e-6))
    models.failures.append((400, {"error": {"message": "A private complaint."}}))
    with pytest.raises(anthropic.BadRequestError):
        agent.run("Hi.")
    assert "private" not in "".join(span.to_json() for span in spans())


@pytest.mark.parametrize(
    ("model", "environment", "sent", "backend", "key"),
    [
        ("gpt-4o", {"OPENAI_BASE_URL": "{url}/v1"}, "gpt-4o", "openai", "for-openai"),
        ("ollama/qwen3", {"OLLAMA_HOST": "{address}"}, "qwen3", "ollama", "none"),
        ("openrouter/openai/gpt-4o", {}, "openai/gpt-4o", "openrouter", "for-openrouter"),
        ("claude-sonnet-4-5", {}, "anthropic/claude-sonnet-4.5", "openrouter", "for-openrouter"),
    ],
)
def test_a_models_name_picks_its_server_and_its_key(
    models, monkeypatch, records, model, environment, sent, backend, key
):
    keys = {"OPENAI_API_KEY": "for-openai", "OPENROUTER_API_KEY": "for-openrouter", "OPENROUTER_BASE_URL": "{url}/v1"}
    for name, value in (keys | environment).items():
        monkeypatch.setenv(name, value.format(url=models.url, address=models.url.removeprefix("http://")))
    Agent("a", model=model).run("Hi.")
    assert (models.requests[0]["model"], records[0].backend) == (sent, backend)
    assert models.headers[0]["Authorization"] == f"Bearer {key}"


@pytest.mark.parametrize("model", ["", "ollama/", "openrouter/openai/"])
def test_half_a_name_is_refused(model):
    with pytest.raises(ConfigError, match="give a name"):
        Agent("a", model=model).run("Hi.")


def test_openais_key_is_not_sent_to_another_server(models, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("OPENAI_ORG_ID", "for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: for-openai")
    result = Agent("a", model="anthropic/house-model", base_url=f"{models.url}/v1", context_window=4000).run("Hi.")
    assert "for-openai" not in str(models.headers[0])
    assert (result.usage.unpriced_calls, result.context.context_window) == (1, 4000)


@pytest.mark.parametrize(
    ("model", "variable"), [("gpt-4o", "OPENAI"), ("claude-haiku-4-5", "ANTHROPIC"), ("openrouter/a/b", "OPENROUTER")]
)
def test_a_missing_key_is_named(model, variable):
    with pytest.raises(ConfigError, match=f"{variable}_API_KEY"):
        Agent("a", model=model).run("Hi.")
