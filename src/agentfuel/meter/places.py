"""Where a call goes: its backend, provider and window, from the URL and from what the user has said."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

from agentfuel.data.settings import Config
from agentfuel.formats import Format, model_in_path
from agentfuel.meter.attributes import Attributes
from agentfuel.meter.core import meter
from agentfuel.meter.names import fit
from agentfuel.pricing import UNKNOWN, otel_provider
from agentfuel.pricing.backends import Address, serving

MAX_REMEMBERED = 1024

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
        set_window: The user's setting, or 0.
        window: That, else the price table's, else 0.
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
    set_window: int
    window: int
    server_url: str
    streams: bool
    span_name: str
    span_attributes: Attributes


_places: dict[tuple[Hashable, Hints, str | None], tuple[Config, Place]] = {}
_recognised: dict[tuple[str, str], str] = {}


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


def revised(place: Place, model: str, server_kind: str | None) -> Place:
    """Take in what a reply has shown: the model, if the request named none, and whether it is Ollama or the like."""
    if server_kind:
        if len(_recognised) >= MAX_REMEMBERED:
            _recognised.clear()
        _recognised[_server_url(place.url), model] = server_kind
        _places.clear()
    return place_of(place.url, place.hints, place.format, model)


def _resolve(url: str, hints: Hints, format: Format, model: str | None, config: Config) -> Place:
    address, path = Address.of(url), urlsplit(url).path
    model = fit(model or model_in_path(path) or "")
    seen = _recognised.get((_server_url(url), model), "ollama" if model and format.name.startswith("ollama") else None)
    served = serving(config.backends, address, model, hints.backend, stated=hints.provider, seen=seen)
    window = hints.context_window or served.window or served.listed_window
    attributes: Attributes = {
        "gen_ai.operation.name": format.operation,
        "gen_ai.provider.name": otel_provider(served.vendor or format.name.partition("-")[0]),
        "gen_ai.request.model": model,
    }
    if address.host:
        attributes |= {"server.address": address.host, "server.port": address.port}
    return Place(
        url=url,
        host=address.host,
        hints=hints,
        format=format,
        model=model,
        backend=fit(served.backend or UNKNOWN),
        provider=served.provider,
        set_window=hints.context_window or served.window,
        window=window,
        server_url=_server_url(url) if served.own_server and address.host and not window else "",
        streams="stream" in path.rpartition("/")[2].lower(),
        span_name=f"{format.operation} {model}".strip(),
        span_attributes=attributes,
    )


def _server_url(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{_API_PATH.sub('', parts.path)}"
