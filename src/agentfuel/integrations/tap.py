"""The wrapper around the `send` of httpx and httpx2 clients, which sees every call style of the SDKs built on them."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import TYPE_CHECKING, Any

from opentelemetry import context, trace

from agentfuel.data.errors import BudgetExceeded, ConfigError
from agentfuel.integrations.exchange import Exchange, begin
from agentfuel.integrations.refusals import unretried
from agentfuel.meter.core import meter
from agentfuel.meter.places import Hints

if TYPE_CHECKING:
    from httpx2 import Request

Send = Callable[..., Any]

# A client can be tapped on its own and through its class, and a transport can forward through another client.
_inside: ContextVar[bool] = ContextVar("agentfuel_inside_send", default=False)


def tapped(send: Send, hints: Callable[[], Hints | None], *, is_async: bool) -> Send:
    """Wrap `send`, which takes the client first. Calls pass untouched while `hints` gives None."""

    @wraps(send)
    def tapped_send(client: Any, request: "Request", **options: Any) -> Any:
        exchange = _begin(client, request, hints())
        if exchange is None:
            return send(client, request, **options)
        with _Sending(exchange):
            response = send(client, exchange.request, **options)
        exchange.receive(response, is_async=False)
        return response

    @wraps(send)
    async def tapped_async_send(client: Any, request: "Request", **options: Any) -> Any:
        exchange = _begin(client, request, hints())
        if exchange is None:
            return await send(client, request, **options)
        with _Sending(exchange):
            response = await send(client, exchange.request, **options)
        exchange.receive(response, is_async=True)
        return response

    return tapped_async_send if is_async else tapped_send


def _begin(client: Any, request: "Request", hints: Hints | None) -> Exchange | None:
    if hints is None or _inside.get():
        return None
    try:
        return begin(client, request, hints)
    except (BudgetExceeded, ConfigError) as refusal:
        raise unretried(refusal) from None
    except Exception as error:
        meter.fault("reading a request", error)
        return None


class _Sending:
    """Makes the call's span current, so that HTTP spans nest under it, and ends the call if sending fails."""

    __slots__ = ("_context_token", "_exchange", "_token")

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    def __enter__(self) -> None:
        span = self._exchange.call.span
        self._token = _inside.set(True)
        self._context_token = context.attach(trace.set_span_in_context(span)) if span.is_recording() else None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # The garbage collector closes an abandoned coroutine from some other context.
        if not isinstance(error, GeneratorExit):
            _inside.reset(self._token)
            if self._context_token:
                context.detach(self._context_token)
        if error:
            self._exchange.fail(error)
