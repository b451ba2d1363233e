"""The system prompt and tools, which stay the same from call to call and so are pinned to one count."""

import msgspec

from agentfuel.formats.prompt import Prompt
from agentfuel.formats.prompt_content import read_content
from agentfuel.tracker.estimate import NOTHING, Size, Style, size_of_content, size_of_tools, style_of
from agentfuel.tracker.recent import Recent

# Standard errors: of a tokenizer against the estimate, which moves all text alike; of one text, as a share of the room
# below its estimate; and in tokens, of the header and footer that a chat template adds.
TOKENIZER_DOUBT, TEXT_DOUBT, HEADER_DOUBT, FOOTER_DOUBT = 0.05, 0.15, 20, 5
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

    def share(self, total: int, messages: Size) -> Pin:
        """Share the gap between the estimates and `total` by how unsure each estimate is (a least-squares update)."""
        system, tools = self.system.tokens, self.tools.size.tokens
        common = TOKENIZER_DOUBT**2 * (system + messages.tokens)
        of_system = common * system + _variance(self.system) + (HEADER_DOUBT**2 if system else 0)
        of_tools = (self.style.tools_doubt * tools) ** 2
        variance = of_system + of_tools + common * messages.tokens + _variance(messages) + FOOTER_DOUBT**2
        gap = min(total - system - tools - messages.tokens, _MOST_ERRORS * variance**0.5)
        return _pin(system + gap * of_system / variance, tools + gap * of_tools / variance, total)

    def follow(self, before: "Preamble", total: int) -> Pin:
        """Move the counts of a conversation's previous system prompt and tools by as much as their text has changed."""
        system, tools = before.expected()
        return _pin(
            _moved(system, before.system, self.system), _moved(tools, before.tools.size, self.tools.size), total
        )


def _variance(size: Size) -> float:
    return (TEXT_DOUBT * (size.tokens - size.least)) ** 2


def _moved(tokens: float, before: Size, now: Size) -> float:
    return tokens * now.tokens / before.tokens if before.tokens else now.tokens


def _pin(system: float, tools: float, total: int) -> Pin:
    return Pin(*fit(system, tools, total), total)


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
