"""Recognise the earlier call that a request continues, from the messages alone."""

import re
from collections.abc import Hashable, Sequence

from msgspec import Raw

from agentfuel.tracker.call import Call
from agentfuel.tracker.recent import Recent

# A turn adds a reply and the results of its tool calls. After more than this, a transcript is read from its start.
_MOST_NEW_MESSAGES = 32
# Shorter messages, such as "yes" or "go on", turn up in unrelated conversations.
_DISTINCT_BYTES = 100
_SUMMARY = re.compile(
    rb"(?i)(conversation|history|earlier|so far)[^.]{0,30}summar|summary[^.]{0,30}(conversation|history|earlier|so far)"
    rb'|["\[<]summary[:\]>]|previous conversation|"type": ?"compaction"'
)
# A rewritten transcript counts as compacted if it is down to this share of its size.
_COMPACTED_SHARE = 0.8


class History:
    """Recent calls, by their transcript. `scope` keeps the calls of different models and servers apart."""

    def __init__(self, size: int) -> None:
        self._calls = Recent[Call](size)
        self._traces = Recent[Call](size)

    def extended(self, scope: Hashable, messages: Sequence[Raw]) -> tuple[Hashable, Call | None]:
        """The key of this transcript, and the call whose transcript it repeats or adds to.

        A transcript is known by its length in messages and bytes and by its two ends. Hashing all of it would cost as
        much as parsing it.
        """
        count = len(messages)
        if not count:
            return None, None
        length, first = sum(map(len, messages)), _mark(messages[0])
        key = _key(scope, messages, count, length, first)
        if call := self._calls.get(key):
            return key, call
        for kept in range(count - 1, max(0, count - 1 - _MOST_NEW_MESSAGES), -1):
            length -= len(messages[kept])
            if call := self._calls.get(_key(scope, messages, kept, length, first)):
                break
        return key, call

    def held(self, scope: Hashable, name: str) -> Call | None:
        """The call that left a response or a conversation with this id on the server."""
        return self._calls.get((scope, name))

    def hold(self, scope: Hashable, name: str, call: Call) -> None:
        self._calls.put((scope, name), call)

    def add(self, key: Hashable, call: Call) -> None:
        self._calls.put(key, call)

    def add_start(self, scope: Hashable, messages: Sequence[Raw], call: Call) -> None:
        """Remember the start of a transcript, which no call has sent on its own."""
        self._calls.put(_key(scope, messages, len(messages), sum(map(len, messages)), _mark(messages[0])), call)

    def is_compaction(self, run: Hashable, messages: Sequence[Raw], call: Call, earlier: Call | None) -> bool:
        """Whether this transcript is a shorter one in place of a recent call's. Each call is replaced at most once."""
        agent = run, call.preamble.system_mark, call.preamble.tools.mark
        start, compacted = earlier.count if earlier else 0, False
        # A compaction that keeps the first messages seems to add to a call that was followed long ago.
        if start < call.count and (earlier is None or earlier.followed):
            replaced = self._replaced(run, agent, messages, start)
            if replaced and not replaced.compacted:
                compacted = replaced.compacted = call.messages.tokens < _COMPACTED_SHARE * replaced.messages.tokens
                call.grown = True
        if earlier and start < call.count:
            earlier.followed = True
        self._traces.put(agent, call)
        if call.grown and (ending := _ending(messages, call.count)):
            self._traces.put((run, ending), call)
        return compacted

    def _replaced(self, run: Hashable, agent: Hashable, messages: Sequence[Raw], start: int) -> Call | None:
        """The call whose end the messages from `start` have kept, or which they say that they sum up.

        Being shorter is no evidence, because the next of many conversations with one system prompt is shorter too.
        """
        count = len(messages)
        for end in range(count - 1, max(start, count - 1 - _MOST_NEW_MESSAGES), -1):
            if call := self._traces.get((run, _ending(messages, end))):
                return call
        latest = self._traces.get(agent)
        if latest and latest.count > count:
            return latest if any(_SUMMARY.search(bytes(item)[:400]) for item in messages[start : start + 3]) else None
        return None


def _key(scope: Hashable, messages: Sequence[Raw], count: int, length: int, first: int) -> int:
    return hash((scope, count, length, first, _mark(messages[count - 1]) if count > 1 else first))


def _mark(message: Raw) -> int:
    return hash(bytes(message)[-1024:])


def _ending(messages: Sequence[Raw], end: int) -> Hashable:
    """The mark of the message before `end`, or of the two before it. None if they could be anybody's."""
    last = messages[end - 1]
    if len(last) >= _DISTINCT_BYTES:
        return _mark(last)
    if end > 1 and len(last) + len(messages[end - 2]) >= _DISTINCT_BYTES:
        return _mark(messages[end - 2]), _mark(last)
    return None
