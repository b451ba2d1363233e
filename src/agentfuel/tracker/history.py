"""Recognise the earlier call that a request continues, from the messages alone."""

import re
from collections.abc import Hashable, Sequence

import msgspec
from msgspec import Raw

from agentfuel.tracker.estimate import Size
from agentfuel.tracker.preamble import Preamble
from agentfuel.tracker.recent import Recent

# A turn adds a reply and the results of its tool calls. After more than this, a transcript is read from its start.
_MOST_NEW_MESSAGES = 32
# Shorter messages, such as "yes" or "go on", turn up in unrelated conversations.
_DISTINCT_BYTES = 100
_SUMMARY = re.compile(
    rb"(?i)(conversation|history|earlier|previous|prior|so far)[^.]{0,40}summary"
    rb"|summary[^.]{0,40}(conversation|history|earlier|previous|prior|so far)"
    rb'|["\[<]summary[:\]>]|previous conversation|"type": ?"compaction"'
)


class Call(msgspec.Struct, gc=False):
    """What is kept of a call: numbers and hashes, and no text.

    Attributes:
        count: The number of messages.
        messages: Their size, without `asides`.
        asides: Tokens of the system and developer messages that come after the opening ones.
        droppable: At most this many tokens are reasoning or the like, which a later call's template may leave out.
        floor: The least that the server can report for this request, less its tools, if it reads all of it.
        ends_with_result: Whether the last message is a tool's result.
        grown: Whether the conversation was seen at an earlier turn too.
        total: The input that the server reported.
    """

    preamble: Preamble
    count: int
    messages: Size
    asides: float
    droppable: float
    floor: float
    grown: bool
    ends_with_result: bool = False
    total: int = 0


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
        key = hash((scope, count, length, first, _mark(messages[-1]) if count > 1 else first))
        if call := self._calls.get(key):
            return key, call
        for kept in range(count - 1, max(0, count - 1 - _MOST_NEW_MESSAGES), -1):
            length -= len(messages[kept])
            if call := self._calls.get(hash((scope, kept, length, first, _mark(messages[kept - 1])))):
                break
        return key, call

    def held(self, scope: Hashable, name: str) -> Call | None:
        """The call that left a response or a conversation with this id on the server."""
        return self._calls.get((scope, name))

    def hold(self, scope: Hashable, name: str, call: Call) -> None:
        self._calls.put((scope, name), call)

    def add(self, key: Hashable, call: Call) -> None:
        self._calls.put(key, call)

    def leave_traces(self, run: Hashable, messages: Sequence[Raw], call: Call) -> None:
        """Let `replaced` find this call once its transcript has been rewritten."""
        self._traces.put(run, call)
        if call.grown:
            self._traces.put((run, _ending(messages, len(messages))), call)

    def replaced(self, run: Hashable, messages: Sequence[Raw]) -> Call | None:
        """The call that a transcript which extends none took over from: it kept that call's end, or sums it up.

        Being shorter is no evidence, because the next of many conversations with one system prompt is shorter too.
        """
        count = len(messages)
        for end in range(count - 1, max(0, count - 1 - _MOST_NEW_MESSAGES), -1):
            if call := self._traces.get((run, _ending(messages, end))):
                return call
        latest = self._traces.get(run)
        if latest and latest.count > count and any(_SUMMARY.search(bytes(item)[:400]) for item in messages[:3]):
            return latest
        return None


def _mark(message: Raw) -> int:
    return hash(bytes(message)[-1024:])


def _ending(messages: Sequence[Raw], end: int) -> Hashable:
    last = messages[end - 1]
    return _mark(last) if len(last) >= _DISTINCT_BYTES or end < 2 else (_mark(messages[end - 2]), _mark(last))
