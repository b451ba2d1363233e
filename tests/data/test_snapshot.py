import json
from dataclasses import FrozenInstanceError, replace
from datetime import UTC, datetime

import pytest

from agentfuel import FREE_SPACE, MESSAGES, SYSTEM_PROMPT, TOOLS, ContextCategory, ContextUsage, Conversation

DEFINITIONS = [{"name": "t" * 136}]  # 150 characters of JSON.
REPORT = {
    "model": "claude-sonnet-4",
    "totalTokens": 5000,
    "maxTokens": 167_000,
    "rawMaxTokens": 200_000,
    "categories": [
        {"name": "System prompt", "tokens": 5000, "color": "grey"},
        {"name": "MCP tools (deferred)", "tokens": 700, "isDeferred": True},
        {"name": "Autocompact buffer", "tokens": 33_000},
        {"name": "Free space", "tokens": 162_000},
    ],
}


@pytest.fixture
def conversation():
    conversation = Conversation("s" * 300)
    conversation.append({"role": "user", "content": "u" * 150})
    return conversation


def estimate(conversation, window=1000):
    snapshot = ContextUsage.estimate("local", "qwen3", window, conversation, DEFINITIONS)
    return snapshot.total_tokens, [row.tokens for row in snapshot.categories]


def test_an_estimate_has_four_rows_in_order_and_is_not_measured(conversation):
    before = datetime.now(UTC)
    snapshot = ContextUsage.estimate("local", "qwen3", 1000, conversation, DEFINITIONS)
    names = [row.name for row in snapshot.categories]
    assert names == [SYSTEM_PROMPT, TOOLS, MESSAGES, FREE_SPACE] == ["System prompt", "Tools", "Messages", "Free space"]
    assert (snapshot.backend, snapshot.model, snapshot.context_window, snapshot.measured) == (
        "local",
        "qwen3",
        1000,
        False,
    )
    assert before <= datetime.fromisoformat(snapshot.recorded_at) <= datetime.now(UTC)


def test_before_any_call_the_rough_counts_stand(conversation):
    assert estimate(conversation) == (200, [100, 50, 50, 800])


def test_after_a_call_system_prompt_and_tools_are_scaled_and_messages_take_the_rest(conversation):
    conversation.record_usage(303)
    assert estimate(conversation) == (303, [152, 76, 75, 697])
    conversation.append({"role": "tool", "content": "r" * 300})
    assert estimate(conversation) == (403, [134, 67, 202, 597])


@pytest.mark.parametrize("window", [0, 150])
def test_free_space_is_never_negative(conversation, window):
    assert estimate(conversation, window) == (200, [100, 50, 50, 0])


def test_messages_are_never_negative_when_rounding_goes_up():
    conversation = Conversation("s" * 150)
    conversation.record_usage(3)
    assert estimate(conversation) == (3, [2, 2, 0, 997])


def test_nothing_to_scale_leaves_an_empty_estimate():
    conversation = Conversation("")
    conversation.record_usage(50)
    assert ContextUsage.estimate("local", "qwen3", 1000, conversation, []).total_tokens == 0


def test_claude_codes_report_keeps_its_rows_and_their_kinds_through_a_payload():
    snapshot = ContextUsage.from_claude("claude", REPORT)
    assert (snapshot.model, snapshot.total_tokens, snapshot.context_window) == ("claude-sonnet-4", 5000, 200_000)
    assert snapshot.measured
    restored = ContextUsage.from_payload(json.loads(json.dumps(snapshot.to_payload())))
    assert restored == snapshot
    assert [(row.tokens, row.kind) for row in restored.categories] == [
        (5000, "used"),
        (700, "deferred"),
        (33_000, "buffer"),
        (162_000, "free"),
    ]


def test_missing_keys_of_a_report_count_as_empty():
    assert ContextUsage.from_claude("claude", {"maxTokens": 9}).context_window == 9
    snapshot = ContextUsage.from_claude("claude", {"categories": [{}]})
    assert snapshot == ContextUsage("claude", "", 0, 0, [ContextCategory("", 0)], True, snapshot.recorded_at)


def test_a_payload_has_exactly_the_public_keys():
    snapshot = ContextUsage("local", "qwen3", 9, 10, [ContextCategory("Messages", 9)], False, "2027-01-02T10:00:00Z")
    assert snapshot.to_payload() == {
        "backend": "local",
        "model": "qwen3",
        "total_tokens": 9,
        "context_window": 10,
        "categories": [{"name": "Messages", "tokens": 9, "deferred": False}],
        "measured": False,
        "recorded_at": "2027-01-02T10:00:00Z",
    }
    assert ContextUsage.from_payload({"kind": "context", **snapshot.to_payload()}) == snapshot


def test_a_snapshot_is_frozen_but_can_be_copied_with_changes():
    snapshot = ContextUsage.from_claude("claude", REPORT)
    with pytest.raises(FrozenInstanceError):
        snapshot.total_tokens = 1
    assert replace(snapshot, backend="other").categories == snapshot.categories
