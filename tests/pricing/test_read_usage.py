"""`cases.jsonl` is model-written after public bug reports. Each case has its reason and its arithmetic."""

import json
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest
from anthropic.types import Message
from google.genai.types import GenerateContentResponse
from ollama import ChatResponse
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response

from agentfuel import Usage, read_usage

CASES = {case["id"]: case for case in map(json.loads, Path(__file__).with_name("cases.jsonl").read_text().splitlines())}
AT = datetime(2026, 12, 15, 12, tzinfo=UTC)


def check(case, response):
    model, at = case.get("request", {}).get("model"), datetime.fromisoformat(case["at"])
    usage = read_usage(response, provider=case["provider"], model=model, at=at)
    expected = {name: value or 0 for name, value in case["expect"].items()}
    cost = pytest.approx(expected.pop("cost_usd"), abs=1e-9)
    unpriced = int(case["expect"]["cost_usd"] is None)
    assert usage == Usage(**expected, total_cost_usd=cost, model_calls=1, unpriced_calls=unpriced)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_calls_that_other_tools_miscount_as_data_and_as_text(case):
    check(case, case.get("events") or case["body"])
    if "body" in case:
        text = json.dumps(case["body"], indent=2)
        forms = [text, text.encode(), f"\ufeff{text}", text.encode("utf-16"), httpx.Response(200, text=text)]
    else:
        text = "".join(f"event: x\r\ndata: {json.dumps(event)}\r\n\r\n" for event in case["events"]) + "data: [DONE]"
        pieces = [text[start : start + 50].encode() for start in range(0, len(text), 50)]
        forms = [text, text.splitlines(), pieces, iter(case["events"]), list(map(json.dumps, case["events"]))]
    for form in forms:
        check(case, form)


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("openai-audio", ChatCompletion.model_validate),
        ("openrouter-byok", ChatCompletion.model_validate),
        ("openai-web-search", lambda body: Response.construct(**body)),
        ("stream-openai-usage-chunk", ChatCompletionChunk.model_validate),
        ("anthropic-advisor", Message.model_validate),
        ("gemini-flex", GenerateContentResponse.model_validate),
        ("gemini-grounding", lambda body: GenerateContentResponse.model_validate(body).model_dump()),
        ("stream-gemini-cumulative", GenerateContentResponse.model_validate),
        ("ollama-count-missing", ChatResponse.model_validate),
    ],
)
def test_the_sdks_own_objects(name, build):
    case = CASES[name]
    check(case, build(case["body"]) if "body" in case else list(map(build, case["events"])))


@pytest.mark.parametrize("name", ["openai-cached-subset", "anthropic-cache-mixed-ttl", "openai-cache-write"])
def test_a_bare_usage_object_with_the_models_name(name):
    body = CASES[name]["body"]
    check({**CASES[name], "request": {"model": body["model"]}}, body["usage"])


def test_boto3s_stream_events():
    case = CASES["bedrock-converse-regional"]
    events = [{"messageStart": {"role": "assistant"}}, {"messageStop": {"stopReason": "end_turn"}}]
    check(case, [*events, {"metadata": {"usage": case["body"]["usage"]}}])
    case = CASES["stream-anthropic-cumulative"]
    check(case, [{"chunk": {"bytes": json.dumps(event).encode()}} for event in case["events"]])


def test_a_line_of_a_batchs_results_takes_batch_rates():
    line = {"custom_id": "a", "response": {"status_code": 200, "body": CASES["openai-reasoning-subset"]["body"]}}
    assert read_usage(line, provider="openai", at=AT).total_cost_usd == 0.013


def test_what_is_not_a_response_is_refused_by_name():
    with pytest.raises(TypeError, match="not NoneType"):
        read_usage(None, provider="openai")
    with pytest.raises(ValueError, match="no JSON body"):
        read_usage("<html>Bad gateway</html>", provider="openai")


@pytest.mark.parametrize("response", [{}, [], {"error": {"message": "overloaded"}}, {"usage": "none"}])
def test_a_response_without_usage_is_unpriced_not_free(response):
    assert read_usage(response, provider="openai", model="gpt-4o") == Usage(model_calls=1, unpriced_calls=1)


def attempt(kind, model, output):
    return {"type": kind, "model": model, "input_tokens": 1000, "output_tokens": output}


def fallback(category, declined_output):
    entries = [attempt("message", "claude-opus-4-6", declined_output), attempt("fallback_message", SONNET, 100)]
    usage = {"input_tokens": 1000, "output_tokens": 100, "iterations": entries}
    return {"model": SONNET, "content": [{"type": "fallback", "trigger": {"category": category}}], "usage": usage}


def refusal(category):
    usage = {"input_tokens": 1000, "output_tokens": 0}
    return {"model": SONNET, "stop_reason": "refusal", "stop_details": {"category": category}, "usage": usage}


def grounded(model, **grounding):
    usage = {"promptTokenCount": 1000}
    return {"modelVersion": model, "candidates": [{"groundingMetadata": grounding}], "usageMetadata": usage}


def with_tools(*items, **more):
    return {"object": "response", "model": "gpt-5", "output": items, "usage": {"input_tokens": 1000}, **more}


SONNET = "claude-sonnet-4-6"
AUDIO = {
    "promptTokenCount": 1000,
    "cachedContentTokenCount": 500,
    "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 600}, {"modality": "TEXT", "tokenCount": 400}],
    "cacheTokensDetails": [{"modality": "AUDIO", "tokenCount": 400}, {"modality": "TEXT", "tokenCount": 100}],
}
INTERACTION = {
    "total_input_tokens": 400,
    "total_tool_use_tokens": 600,
    "total_output_tokens": 20,
    "total_thought_tokens": 30,
    "input_tokens_by_modality": [{"modality": "audio", "tokens": 100}],
    "grounding_tool_count": [{"type": "google_search", "count": 2}],
}
PAINTING = {"input_tokens": 100, "input_tokens_details": {"image_tokens": 0}, "output_tokens": 1000}
TWO_PASSES = [{"type": "message", "input_tokens": 150_000, "output_tokens": 0}] * 2


@pytest.mark.parametrize(
    ("body", "micro_usd"),
    [
        (refusal("cyber"), 0),
        (refusal("bio"), 3000),
        (fallback("cyber", 0), 4500),
        (fallback("bio", 0), 4500 + 5000),
        (fallback("cyber", 10), 4500 + 5250),
        ({"model": "claude-sonnet-4-5", "usage": {"input_tokens": 300_000, "iterations": TWO_PASSES}}, 900_000),
        (grounded("gemini-2.5-flash", webSearchQueries=["a", "b"]), 300 + 35_000),
        (grounded("gemini-2.5-flash", groundingChunks=[{"maps": {"title": "a"}}]), 300 + 25_000),
        ({"modelVersion": "gemini-3-flash-preview", "usageMetadata": AUDIO}, 300 * 0.5 + 200 + 400 * 0.1 + 100 * 0.05),
        (with_tools({"type": "web_search_call"}, {"type": "web_search_call", "action": {"type": "find"}}), 11_250),
        ({"model": "gemini-3-flash-preview", "usage": INTERACTION}, 900 * 0.5 + 100 * 1 + 50 * 3 + 2 * 14_000),
        (with_tools({"type": "file_search_call"}), 1250 + 2500),
        (with_tools(tool_usage={"image_gen": PAINTING}), 1250 + 100 * 5 + 1000 * 40),
        ({"model": "sonar", "usage": {"prompt_tokens": 9, "cost": {"total_cost": 0.005}}}, 5000),
        ({"model": SONNET, "usage": {"input_tokens": 9, "output_tokens": 1, "cost": 0.002}}, 2000),
    ],
)
def test_fees_passes_and_stated_costs(body, micro_usd):
    usage = read_usage(body, provider="unknown", at=AT)
    assert (usage.total_cost_usd, usage.unpriced_calls) == (pytest.approx(micro_usd / 1e6), 0)
