"""What a request asks for, whatever the wire format. Its bulk stays as JSON until somebody needs the text."""

from typing import Any

import msgspec
from msgspec import Raw

SYSTEM_ROLES = ("system", "developer")
_ABSENT = Raw()


class Prompt(msgspec.Struct, gc=False):
    """A request. `instructions`, `opening` and `tools` are JSON, or empty.

    Attributes:
        asks_usage: Whether the caller set `stream_options.include_usage`.
        instructions: The system prompt, in formats that have a field for it.
        opening: The system and developer messages that open the transcript, separated by commas.
        messages: The rest of the transcript.
        continues: The id of the history that the server holds and puts before `messages`.
        stored: Whether a later request can continue this one by its response's id.
        window: The window that the caller asked Ollama to load, or 0.
        allows_truncation: Whether the caller told a server that would refuse a long prompt to shorten it.
        edited: Whether the caller asked the server to clear or compact the transcript as it grows.
    """

    model: str | None = None
    stream: bool = False
    asks_usage: bool = False
    has_stream_options: bool = False
    conversation_id: str | None = None
    instructions: bytes = b""
    opening: bytes = b""
    tools: bytes = b""
    messages: list[Raw] = []
    continues: str | None = None
    stored: bool = False
    window: int = 0
    allows_truncation: bool = False
    edited: bool = False


class _Settings(msgspec.Struct, gc=False):
    model: Any = None
    stream: Any = None
    stream_options: Any = msgspec.UNSET


class _Request(_Settings, gc=False):
    """The fields of every format. No two formats give one name different meanings, so one pass reads them all."""

    messages: list[Raw] | None = None
    tools: Raw = _ABSENT
    functions: Raw = _ABSENT
    toolConfig: Raw = _ABSENT
    system: Raw = _ABSENT
    instructions: Raw = _ABSENT
    systemInstruction: Raw = _ABSENT
    system_instruction: Raw = _ABSENT
    input: list[Raw] | str | dict[str, Any] | None = None
    contents: list[Raw] | dict[str, Any] | None = None
    prompt: Raw = _ABSENT
    inputText: Raw = _ABSENT
    content: Raw = _ABSENT
    requests: Raw = _ABSENT
    instances: Raw = _ABSENT
    images: list[Raw] | None = None
    context: Any = None
    cachedContent: Any = None
    conversation: Any = None
    previous_response_id: Any = None
    options: Any = None
    truncation: Any = None
    context_management: Any = None


class _Turn(msgspec.Struct, gc=False):
    role: Any = None


_decode_request = msgspec.json.Decoder(_Request).decode
_decode_turn = msgspec.json.Decoder(_Turn).decode
_STREAMS_UNASKED = ("ollama-chat", "ollama-generate")
_PICTURE = Raw(b'{"type":"image"}')
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def read_prompt(format_name: str, body: bytes) -> Prompt:
    """Read a request's body. What cannot be read is left empty."""
    try:
        request = _decode_request(body)
    except UNREADABLE:
        request = _read_settings(body)
    conversation = request.conversation and _name(_field(request.conversation, "id") or request.conversation)
    continues = conversation or _name(request.previous_response_id or request.cachedContent)
    if request.context and format_name == "ollama-generate":
        continues = "context"
    messages = request.messages or _transcript(request)
    # After history that the server holds, a system message is not the opening one.
    opening = 0 if continues else _count_opening(messages)
    # Gemini's toolConfig holds settings, and Bedrock's holds the tools.
    tools = request.tools or request.functions or (request.toolConfig if format_name == "bedrock" else _ABSENT)
    window = request.options and _field(request.options, "num_ctx")
    return Prompt(
        _name(request.model),
        format_name in _STREAMS_UNASKED if request.stream is None else bool(request.stream),
        bool(_field(request.stream_options, "include_usage")),
        request.stream_options is not msgspec.UNSET,
        conversation or None,
        bytes(request.system or request.instructions or request.systemInstruction or request.system_instruction),
        b",".join(messages[:opening]),
        bytes(tools),
        messages[opening:],
        continues,
        format_name == "openai-responses",
        window if isinstance(window, int) and window > 0 else 0,
        request.truncation == "auto",
        bool(request.context_management),
    )


def _read_settings(body: bytes) -> _Request:
    """A transcript of the wrong shape gets an error from the server, which still counts against the model."""
    try:
        return _Request(**msgspec.structs.asdict(msgspec.json.decode(body, type=_Settings)))
    except UNREADABLE:
        return _Request()


def _transcript(request: _Request) -> list[Raw]:
    if items := request.input or request.contents:
        return items if isinstance(items, list) else [Raw(msgspec.json.encode(items))]
    single = request.prompt or request.inputText or request.content or request.requests or request.instances
    return ([single] if single else []) + [_PICTURE] * len(request.images or ())


def _count_opening(messages: list[Raw]) -> int:
    count = 0
    try:
        while count < len(messages) and _decode_turn(messages[count]).role in SYSTEM_ROLES:
            count += 1
    except UNREADABLE:
        pass  # Plain text or token ids, which have no role.
    return count


def _field(value: object, name: str) -> object:
    return value.get(name) if isinstance(value, dict) else None


def _name(value: object) -> str | None:
    return value if isinstance(value, str) else None
