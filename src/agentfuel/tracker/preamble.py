"""The system prompt and tools, which stay the same from call to call and so are pinned to one count."""

import msgspec

from agentfuel.formats.prompt import Prompt
from agentfuel.formats.prompt_content import read_content
from agentfuel.tracker.estimate import NOTHING, Size, Style, size_of_content, size_of_tools, style_of
from agentfuel.tracker.recent import Recent

# Standard errors, as shares of the estimate: of a tokenizer on words, and on digits and foreign characters, which move
# all parts of a request alike; and of one text against another. Then, in tokens, of what a template adds at the end.
WORDS_DOUBT, SCRIPT_DOUBT, TEXT_DOUBT, FOOTER_DOUBT = 0.06, 0.4, 0.04, 5
# A gap of more standard errors than this is input that the request does not show, such as a search's results.
_MOST_ERRORS = 4


class Part(msgspec.Struct, frozen=True, gc=False):
    """The hash and the size of some JSON."""

    mark: int
    size: Size


class Pin(msgspec.Struct, frozen=True, gc=False):
    """The tokens given to the system prompt and the tools, and the reported total that they were taken from."""

    system: int
    tools: int
    total: int


class _Guess(msgspec.Struct, frozen=True, gc=False):
    """`variance` is this part's share of the variance of the total."""

    tokens: float
    variance: float


class Preamble(msgspec.Struct, gc=False):
    """One model's system prompt and tools. `system` is the size of `opening` and the instructions together."""

    style: Style
    system_mark: int
    system: Size
    opening: Part
    tools: Part
    pin: Pin | None = None

    def expected(self) -> tuple[float, float]:
        """The tokens of the system prompt and of the tools, as well as they are known."""
        return (self.pin.system, self.pin.tools) if self.pin else (self.system.tokens, self.tools.size.tokens)

    def first_pin(self, total: int, messages: Size) -> Pin:
        """From the estimates alone."""
        whole, tools = self.system + messages, self.tools.size.tokens
        # A template's header can explain a total that is above the estimate, but not one below it.
        header = self.style.header_doubt**2 if self.system.tokens and total > whole.tokens + tools else 0
        return _share(
            total,
            _Guess(self.system.tokens, _covariance(self.system, whole) + header),
            _Guess(tools, (self.style.tools_doubt * tools) ** 2),
            _Guess(messages.tokens, _covariance(messages, whole)),
        )

    def next_pin(self, total: int, messages: float, added: Size, before: "Preamble") -> Pin:
        """From the conversation's previous system prompt and tools: only what has changed is in doubt."""
        system, tools = before.expected()
        return _share(
            total,
            _moved(system, before.system, self.system, WORDS_DOUBT),
            _moved(tools, before.tools.size, self.tools.size, self.style.tools_doubt),
            _Guess(messages, _covariance(added, added)),
        )


def _covariance(part: Size, whole: Size) -> float:
    """Of the errors in the estimates of a part and of the whole that it belongs to."""
    tokenizer = WORDS_DOUBT**2 * part.words * whole.words
    tokenizer += SCRIPT_DOUBT**2 * (part.digits * whole.digits + part.foreign * whole.foreign)
    return tokenizer + (TEXT_DOUBT * part.tokens) ** 2 + part.unseen**2


def _moved(tokens: float, before: Size, now: Size, doubt: float) -> _Guess:
    moved = tokens * now.tokens / before.tokens if before.tokens else now.tokens
    return _Guess(moved, (doubt * (moved - tokens)) ** 2 if moved else 0)


def _share(total: int, system: _Guess, tools: _Guess, messages: _Guess) -> Pin:
    """Share the gap between the guesses and `total` by their variances, as a least-squares fit does."""
    variance = system.variance + tools.variance + messages.variance + FOOTER_DOUBT**2
    gap = min(total - system.tokens - tools.tokens - messages.tokens, _MOST_ERRORS * variance**0.5)
    step = gap / variance
    return Pin(*fit(system.tokens + step * system.variance, tools.tokens + step * tools.variance, total), total)


def fit(system: float, tools: float, total: int) -> tuple[int, int]:
    """Whole counts that leave the messages no less than nothing."""
    system, tools = max(0.0, system), max(0.0, tools)
    scale = total / (system + tools) if system + tools > total else 1.0
    whole = round(system * scale)
    return whole, min(round(tools * scale), total - whole)


class Preambles:
    """The preambles in recent use. They are known by their hashes, so no text is kept."""

    def __init__(self, size: int) -> None:
        self._preambles = Recent[Preamble](size)
        self._tools = Recent[Part](size)

    def find(self, prompt: Prompt, provider: str, model: str, held: Part | None) -> Preamble:
        """`held` is the opening of the history that the server holds, which the prompt does not repeat."""
        marks = hash(prompt.instructions), held.mark if held else hash(prompt.opening)
        tools_mark = hash(prompt.tools)
        key = hash((provider, model, marks, tools_mark))
        if preamble := self._preambles.get(key):
            return preamble
        style = style_of(provider, model)
        opening = held or Part(marks[1], _size_of_system(prompt.opening, style))
        # Apart, so that a system prompt with the time in it does not have the tools read again on every call.
        tools = self._tools.get((style, tools_mark)) or Part(tools_mark, size_of_tools(prompt.tools, style))
        self._tools.put((style, tools_mark), tools)
        system = opening.size + _size_of_system(prompt.instructions, style)
        preamble = Preamble(style, hash(marks), system, opening, tools)
        self._preambles.put(key, preamble)
        return preamble


def _size_of_system(items: bytes, style: Style) -> Size:
    if not items:
        return NOTHING
    content = read_content(items)
    content.text += content.system
    return size_of_content(content, style) if any(content.text) else NOTHING
