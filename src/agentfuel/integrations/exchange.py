"""One HTTP request and its response, read as a model call."""

from typing import TYPE_CHECKING, Any

import msgspec
from opentelemetry import trace

from agentfuel.formats import Format, format_for
from agentfuel.formats.prompt import read_prompt
from agentfuel.integrations import background
from agentfuel.integrations.body import Body
from agentfuel.meter.calls import Call
from agentfuel.meter.core import meter
from agentfuel.meter.places import Hints, Place, place_of
from agentfuel.meter.windows import Server
from agentfuel.pricing import UNKNOWN

if TYPE_CHECKING:
    from httpx2 import Request, Response

# Others either send usage unasked, or may refuse a request that has the option.
_ACCEPT_INCLUDE_USAGE = {"openai", "azure", "ollama", "llama-server", "vllm", "deepseek", "x-ai", "google", "groq"}
_STREAM_TYPES = ("text/event-stream", "application/x-ndjson", "application/vnd.amazon.eventstream")


def begin(client: Any, request: "Request", hints: Hints) -> "Exchange | None":
    """None if the request is not a model call. Raises if the call is refused."""
    if request.method != "POST":
        waiting = request.method == "GET" and background.waiting_for(request)
        return Exchange(waiting, request, polling=True) if waiting else None
    url = request.url
    format = format_for(url.path)
    if format is None:
        return None
    # An upload that is streamed cannot be read without using it up.
    content: bytes = getattr(request, "_content", b"")
    prompt = read_prompt(format.name, content)
    if not _is_model_call(place_of(str(url), hints, format, prompt.model), format, content):
        return None
    meter.await_balances()
    place = place_of(str(url), hints, format, prompt.model)
    asking = prompt.stream and not prompt.asks_usage and _accepts_include_usage(place, request)
    sent = _asking_for_usage(request, prompt.has_stream_options) if asking else request
    exchange = Exchange(Call(place, prompt, _anthropic_span()), sent, original=request)
    if place.server_url and not place.window and type(client._transport).__name__.endswith("HTTPTransport"):
        meter.windows.prefetch(exchange.server(place.server_url), place.model, prompt.window)
    return exchange


def _is_model_call(place: Place, format: Format, content: bytes) -> bool:
    """Chat products and SMS gateways have paths like /v1/messages too, but name no model."""
    return bool(place.model) or format.name == "openai-chat" or (not content and place.provider != UNKNOWN)


class Exchange:
    """`request` is what to send, which differs from the caller's `original` if we ask for a stream's usage."""

    __slots__ = ("_original", "_polling", "call", "request")

    def __init__(
        self, call: Call, request: "Request", original: "Request | None" = None, polling: bool = False
    ) -> None:
        self.call, self.request, self._original, self._polling = call, request, original or request, polling

    def server(self, base_url: str) -> Server:
        return Server(base_url, self.call.place.provider, self.request.headers.get("authorization"))

    def fail(self, error: BaseException) -> None:
        if getattr(error, "_request", None) is self.request:
            error.request = self._original  # type: ignore[attr-defined]
        if not self._polling:
            self.call.fail(error)

    def receive(self, response: "Response", *, is_async: bool) -> None:
        call, asked = self.call, self.request is not self._original
        try:
            if self._polling and not response.is_success:
                return
            if asked and response.request is self.request:
                response.request = self._original
            # Mock and in-process transports leave this out. Their hosts are not on the network, so we ask nothing.
            if call.place.server_url and "network_stream" in response.extensions:
                call.server = self.server(call.place.server_url)
            streamed = (call.prompt.stream or self._polling or "gemini" in call.place.format.name) and self._streams(
                response
            )
            Body(call, response.status_code, streamed=streamed, hide_usage=asked and streamed).watch(response, is_async)
        except Exception as error:
            meter.fault("reading a response", error)
            call.fail(error)

    def _streams(self, response: "Response") -> bool:
        """A server can ignore `stream` and answer with one JSON body. Ollama's lines can be labelled as one."""
        kind = response.headers.get("content-type", "")
        unlabelled = self.call.place.format.name.startswith("ollama") or "json" not in kind
        return response.is_success and (kind.startswith(_STREAM_TYPES) or (self.call.prompt.stream and unlabelled))


def _anthropic_span() -> trace.Span | None:
    span = trace.get_current_span()
    scope = getattr(span, "instrumentation_scope", None)
    return span if scope and scope.name.startswith("com.anthropic.sdk") and span.is_recording() else None


def _accepts_include_usage(place: Place, request: "Request") -> bool:
    if place.provider not in _ACCEPT_INCLUDE_USAGE or place.format.name not in ("openai-chat", "openai-completions"):
        return False
    # Azure's older API versions refuse it, and so do its calls with data sources.
    recent = request.url.params.get("api-version", "2024-09") >= "2024-09"
    return place.provider != "azure" or (recent and b'"data_sources"' not in request.content)


def _asking_for_usage(request: "Request", has_options: bool) -> "Request":
    if has_options:
        body = msgspec.json.decode(request.content, type=dict[str, msgspec.Raw])
        options = msgspec.json.decode(body["stream_options"]) or {}
        content = msgspec.json.encode({**body, "stream_options": {**options, "include_usage": True}})
    else:
        content = request.content.rstrip()[:-1] + b',"stream_options":{"include_usage":true}}'
    headers = request.headers.copy()
    headers["Content-Length"] = str(len(content))
    return type(request)("POST", request.url, headers=headers, content=content, extensions=request.extensions)
