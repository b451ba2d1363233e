from agentfuel import Conversation


def user(content):
    return {"role": "user", "content": content}


def test_the_estimate_is_the_measured_size_plus_what_came_since():
    conversation = Conversation("s" * 300)
    conversation.append(user("a" * 90))
    assert (conversation.measured_tokens, conversation.estimated_tokens()) == (0, 30)
    conversation.record_usage(500)
    assert (conversation.measured_tokens, conversation.estimated_tokens()) == (500, 500)
    conversation.append(user("b" * 30))
    assert (conversation.measured_tokens, conversation.estimated_tokens()) == (500, 510)
    assert conversation.messages == [user("a" * 90), user("b" * 30)]


def test_characters_are_summed_before_they_are_divided():
    conversation = Conversation("")
    for _ in range(3):
        conversation.append(user("ab"))
    assert conversation.estimated_tokens() == 2


def test_tool_calls_count_by_name_and_arguments_and_pictures_at_a_flat_rate():
    conversation = Conversation("")
    call = {"id": "call_1", "type": "function", "function": {"name": "search", "arguments": '{"q": "tea"}'}}
    conversation.append({"role": "assistant", "content": None, "tool_calls": [call]})
    assert conversation.estimated_tokens() == 6
    conversation.append(
        user([{"type": "text", "text": "What?!"}, {"type": "image_url", "image_url": {"url": "u" * 999}}])
    )
    assert conversation.estimated_tokens() == 1508
