"""The stateful estimator behind every context snapshot that agentfuel makes."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import msgspec

from agentfuel.data.snapshot import ContextUsage, categories_of
from agentfuel.formats.prompt import Prompt, read_prompt
from agentfuel.formats.prompt_content import read_content
from agentfuel.tracker.estimate import NOTHING, Size, size_of_content, size_of_text
from agentfuel.tracker.history import Call, History
from agentfuel.tracker.preamble import Preambles, fit

# These answer a prompt that is too long with an error, unless they are told to shorten it.
_REFUSES_OVERFLOW = {"openai", "azure", "anthropic", "google", "aws", "llama-server", "vllm"}
# Templates end a transcript in different ways, by who spoke last.
_SLACK_TOKENS = 24
# A rewritten transcript counts as compacted if it is down to this share of its size.
_COMPACTED_SHARE = 0.8
# History on the server that we have not seen could be of any size.
_UNSEEN = Size(0, -1e6)


class Split(msgspec.Struct, frozen=True, gc=False):
    """One call's input. The three counts add up to the total that the provider reported.

    Attributes:
        truncated: Whether the server read less than it was sent.
        compacted: Whether the caller replaced the conversation's history with less.
    """

    system: int
    tools: int
    messages: int
    truncated: bool = False
    compacted: bool = False


class ContextTracker:
    """Splits the input that a provider reports into system prompt, tools and messages, without a tokenizer.

    One tracker serves any number of conversations, models and threads. It keeps no text, and its memory is bounded.
    """

    def __init__(self) -> None:
        self._preambles = Preambles(1024)
        self._history = History(4096)

    def snapshot(
        self,
        backend: str,
        model: str,
        request: Mapping[str, Any],
        total_tokens: int,
        *,
        context_window: int = 0,
        provider: str | None = None,
        response_id: str | None = None,
    ) -> ContextUsage:
        """The window at one call.

        Args:
            request: What was sent, in the provider's own form: its messages, system prompt and tools.
            total_tokens: The input of the call's last pass as the provider reported it, cached tokens included.
            context_window: The window's size, or 0 if it is unknown.
            provider: Who serves the model, if the backend is not named after them.
            response_id: The reply's id, if a later request may name it as its `previous_response_id`.
        """
        if not isinstance(total_tokens, int) or total_tokens < 0:
            raise ValueError(f"total_tokens is {total_tokens!r}: pass the input count from the response's usage")
        # The formats differ only in what a response's id is good for, and in what `toolConfig` holds.
        format_name = "openai-responses" if response_id else "gemini" if "contents" in request else "bedrock"
        prompt = read_prompt(format_name, msgspec.json.encode(request, enc_hook=_plain))
        split = self.split(
            prompt,
            provider=provider or backend,
            model=model,
            total_tokens=total_tokens,
            window=context_window,
            response_id=response_id,
        )
        categories = categories_of(split.system, split.tools, split.messages, context_window)
        return ContextUsage(backend, model, total_tokens, context_window, categories, measured=False)

    def split(
        self,
        prompt: Prompt,
        *,
        provider: str,
        model: str,
        total_tokens: int,
        window: int = 0,
        response_id: str | None = None,
        output_tokens: int = 0,
        run_id: str = "",
    ) -> Split:
        """Split one call's input, and remember the call. `window` is 0 if it is unknown."""
        key, earlier, call = self._read(prompt, provider, model)
        preamble, messages = call.preamble, prompt.messages
        truncated = _is_truncated(prompt, call, provider, total_tokens, window)
        pin = preamble.pin
        # The smallest total leaves the least room for error in the messages' estimate.
        if not truncated and total_tokens and (pin is None or total_tokens < pin.total):
            if pin is None and earlier and earlier.preamble.pin:
                pin = preamble.pin = preamble.follow(earlier.preamble, total_tokens)
            else:
                pin = preamble.pin = preamble.share(total_tokens, call.messages + Size(call.asides, call.asides))
        if pin and not call.asides and pin.total <= total_tokens:
            system, tools = pin.system, pin.tools
        else:
            system, tools = preamble.expected()  # type: ignore[assignment]
            system, tools = fit(system + call.asides, tools, total_tokens)

        call.total = total_tokens
        if not truncated:
            call.floor = total_tokens - tools - call.droppable
        compacted = False
        if key is not None:
            run = provider, model, run_id
            if earlier is None and (replaced := self._history.replaced(run, messages)):
                compacted = call.messages.tokens < _COMPACTED_SHARE * replaced.messages.tokens
                call.grown = True
            self._history.add(key, call)
            self._history.leave_traces(run, messages, call)
        if name := prompt.conversation_id or (prompt.stored and response_id):
            # The reply joins the history, but its reasoning may not.
            reply = Size(output_tokens, 0)
            held = msgspec.structs.replace(
                call, messages=call.messages + reply, droppable=call.droppable + reply.tokens
            )
            self._history.hold(provider, name, held)
        return Split(system, tools, total_tokens - system - tools, truncated, compacted)

    def estimate_input(self, prompt: Prompt, *, provider: str, model: str) -> int:
        """The likely input of a call that reported none."""
        _, earlier, call = self._read(prompt, provider, model)
        if earlier and earlier.total >= earlier.floor:
            return max(0, round(earlier.total + _expected(call) - _expected(earlier)))
        return round(_expected(call))

    def _read(self, prompt: Prompt, provider: str, model: str) -> tuple[Hashable, Call | None, Call]:
        """The transcript's key, the call that it continues, and its own size. Only new messages are read."""
        if prompt.continues:
            key, earlier = None, self._history.held(provider, prompt.continues)
            new, held = prompt.messages, earlier.preamble.opening if earlier else None
        else:
            key, earlier = self._history.extended((provider, model), prompt.messages)
            new, held = prompt.messages[earlier.count :] if earlier else prompt.messages, None
        preamble = self._preambles.find(prompt, provider, model, held)
        count = len(prompt.messages)
        if earlier:
            call = earlier.__copy__()
            call.preamble, call.count = preamble, count
            if new:
                call.grown = True
            if preamble.system_mark != earlier.preamble.system_mark:
                call.floor += preamble.system.least - earlier.preamble.expected()[0]
        else:
            call = Call(preamble, count, _UNSEEN if prompt.continues else NOTHING, 0, 0, preamble.system.least, False)
        if new:
            _add(call, new)
        return key, earlier, call


def _add(call: Call, messages: Sequence[msgspec.Raw]) -> None:
    content = read_content(b",".join(messages))
    size = size_of_content(content, call.preamble.style)
    call.messages += size
    call.floor += size.least
    # Half a token for a character is more than reasoning takes in any but the densest scripts.
    call.droppable += content.reasoning_characters / 2
    call.ends_with_result = content.ends_with_result
    if content.optional:
        optional = size_of_text("\n".join(content.optional), call.preamble.style.text)
        call.messages += optional
        call.droppable += 1.25 * optional.tokens
    if content.system:
        call.asides += size_of_text("\n".join(content.system), call.preamble.style.text).tokens


def _expected(call: Call) -> float:
    return sum(call.preamble.expected()) + call.asides + call.messages.tokens


def _is_truncated(prompt: Prompt, call: Call, provider: str, total: int, window: int) -> bool:
    if prompt.edited or not total or (provider in _REFUSES_OVERFLOW and not prompt.allows_truncation):
        return False
    preamble, pinned = call.preamble, call.preamble.pin.tools if call.preamble.pin else 0
    if provider == "ollama" and 0 < (window := window or prompt.window) < 1.25 * _expected(call):
        # It cuts a single long message to the window, to the token, and drops old messages one by one.
        return total == window or total < call.floor + (pinned or preamble.tools.size.least) - _SLACK_TOKENS
    # Some templates put the tools in the last user message, and so have none after a tool's result.
    floor = call.floor - 0.1 * pinned + (0 if call.ends_with_result else preamble.tools.size.least)
    # A gateway may send two calls of one conversation to servers with different tokenizers.
    return total < (floor if provider == "ollama" else 0.85 * floor) - _SLACK_TOKENS


def _plain(value: Any) -> Any:
    """Transcripts often hold the SDKs' own pydantic objects, as they came in replies."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"the request holds a {type(value).__name__}, which is not JSON: pass what the SDK sends")
