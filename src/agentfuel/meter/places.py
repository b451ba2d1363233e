"""Where a call goes: its backend, provider and window, from the URL and from what the user has said."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from agentfuel.data.settings import Backend, Config
from agentfuel.formats import Format, model_in_path
from agentfuel.meter.attributes import Attributes
from agentfuel.meter.core import meter
from agentfuel.meter.names import fit
from agentfuel.pricing import SELF_HOSTED, UNKNOWN, maker_of, otel_provider, provider_for, table_window
from agentfuel.pricing.records import provider_of

MAX_REMEMBERED = 1024

_LOOPBACK = {"localhost": "127.0.0.1", "::1": "127.0.0.1"}
_API_PATH = re.compile(r"(/v1|/api)?/(chat/completions|[^/]+)/?$")


class Hints(NamedTuple):
    """What the user said about a client or an agent. It beats what the URL suggests."""

    backend: str | None = None
    provider: str | None = None
    context_window: int | None = None


@dataclass(frozen=True, slots=True)
class Place:
    """All that is the same for every call to one model at one URL.

    Attributes:
        window: The user's setting, or 0.
        listed_window: The price table's, or 0. A server that the user runs has its own, whatever the table says.
        server_url: Set if the server may be one that can tell its window, and the user has not.
        streams: Whether the URL, rather than the body, asks for a stream.
    """

    url: str
    host: str
    hints: Hints
    format: Format
    model: str
    backend: str
    provider: str
    window: int
    listed_window: int
    server_url: str
    streams: bool
    span_name: str
    span_attributes: Attributes


_places: dict[tuple[Hashable, Hints, str | None], tuple[Config, Place]] = {}
_recognised: dict[str, str] = {}


def place_of(url: Hashable, hints: Hints, format: Format, model: str | None) -> Place:
    """`model` is the one in the request's body. Some APIs put it in the URL instead."""
    config, place = _places.get((url, hints, model)) or (None, None)
    if place is None or config is not meter.config:
        if len(_places) >= MAX_REMEMBERED:
            _places.clear()
        config = meter.config
        place = _resolve(str(url), hints, format, model, config)
        _places[url, hints, model] = config, place
    return place


def recognise(place: Place, server_kind: str) -> Place:
    """Note that an unknown server has shown itself to be Ollama, llama-server or vLLM."""
    if len(_recognised) >= MAX_REMEMBERED:
        _recognised.clear()
    _recognised[f"{_server_url(place.url)} {place.model}"] = server_kind
    _places.clear()
    return place_of(place.url, place.hints, place.format, place.model)


def _resolve(url: str, hints: Hints, format: Format, model: str | None, config: Config) -> Place:
    parts = urlsplit(url)
    host, port, _ = _address(url)
    model = fit(model or model_in_path(parts.path) or "")
    backend = hints.backend or _configured_backend(url, config.backends)
    settings = config.backends.get(backend or "", Backend())
    named = backend and provider_of(backend, config.backends)
    candidates = (
        named if settings.provider else None,
        provider_for(parts.hostname or ""),
        hints.provider,
        named,
        _recognised.get(f"{_server_url(url)} {model}"),
        "ollama" if model and format.name.startswith("ollama") else None,
    )
    provider = next((name for name in candidates if name and name != UNKNOWN), UNKNOWN)
    vendor = provider if provider != UNKNOWN else maker_of(model)
    own_server = not vendor or vendor in (*SELF_HOSTED, "vllm")
    window = hints.context_window or settings.context_window or 0
    backend = fit(backend or vendor or parts.netloc.rpartition("@")[2] or UNKNOWN)
    attributes: Attributes = {
        "gen_ai.operation.name": format.operation,
        "gen_ai.provider.name": otel_provider(vendor or format.name.partition("-")[0]),
        "gen_ai.request.model": model,
    }
    if host:
        attributes |= {"server.address": parts.hostname, "server.port": port}
    return Place(
        url=url,
        host=host,
        hints=hints,
        format=format,
        model=model,
        backend=backend,
        provider=provider,
        window=window,
        listed_window=0 if own_server else table_window(provider, model),
        server_url=_server_url(url) if own_server and host and not window else "",
        streams="stream" in parts.path.rpartition("/")[2].lower(),
        span_name=f"{format.operation} {model}".strip(),
        span_attributes=attributes,
    )


def _configured_backend(url: str, backends: dict[str, Backend]) -> str | None:
    """The backend with the longest `base_url` that the URL is under."""
    host, port, path = _address(url)
    matches: list[tuple[int, int, str]] = []
    for name, backend in backends.items():
        base_host, base_port, base_path = _address(backend.base_url or "")
        # Ollama serves /api beside /v1, and people give either as its address.
        base_path = base_path.removesuffix("/v1")
        if host and (host, port) == (base_host, base_port) and path.startswith(f"{base_path}/"):
            matches.append((-len(base_path), len(matches), name))
    return min(matches)[2] if matches else None


@lru_cache(maxsize=256)
def _address(url: str) -> tuple[str, int, str]:
    parts = urlsplit(url)
    host = parts.hostname or ""
    return _LOOPBACK.get(host, host), parts.port or (443 if parts.scheme == "https" else 80), parts.path.rstrip("/")


def _server_url(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{_API_PATH.sub('', parts.path)}"
