"""What every request passes first: the check of who may ask, the limits, and the metrics."""

import hmac
import ipaddress
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from time import perf_counter
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wingspan.errors import WingspanError
from wingspan.serve.hosting import Registry
from wingspan.serve.requests import RefusalError, RequestLimits, json_response

log = logging.getLogger(__name__)

_OPEN_TO_ALL = ("/health", "/v2/health/live", "/v2/health/ready")  # Probes carry no token.
_IN_A_REQUEST = {
    "--allow-drift": "allow_drift=true in the query",
    "--future": "`future`",
    "--of": "`of`",
    "Pass --decimal point or --decimal comma": "Send a JSON number",
    "Pass --date-order": "Write it like 2024-01-31. Pass --date-order",
}
_BODIES_AT_ONCE = 8  # All bodies in hand may be this many times as large as one may be.
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


class ServerMetrics:
    """Prometheus metrics. No label holds anything that a client chose."""

    def __init__(self, models: Registry) -> None:
        self.registry, self._models = CollectorRegistry(), models
        names: dict[str, Any] = {"namespace": "wingspan", "registry": self.registry}
        labels = ["route", "model", "status"]
        self.requests = Counter("requests", "Requests that were answered", labels, **names)
        self.seconds = Histogram(
            "request_seconds", "Time to answer", labels[:2], buckets=_SECONDS, **names
        )
        self.streams = Gauge("streams", "Live streams that are open", **names)
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def collect(self) -> Iterator[CounterMetricFamily]:
        reloads = CounterMetricFamily("wingspan_reloads", "Replaced model files", labels=["result"])
        for result, count in self._models.reloads.items():
            reloads.add_metric([result], count)
        yield reloads

    def count(self, scope: Scope, status: int, seconds: float) -> None:
        known = self._models.models
        name = scope.get("path_params", {}).get("name") or next(iter(known))
        labels = getattr(scope.get("endpoint"), "__name__", "other"), name if name in known else ""
        self.requests.labels(*labels, status).inc()
        self.seconds.labels(*labels).observe(seconds)


class Guard:
    """An ASGI application around the routes. `is_local` says that only loopback may reach it."""

    def __init__(
        self,
        app: ASGIApp,
        metrics: ServerMetrics,
        limits: RequestLimits,
        token: str | None,
        is_local: bool,
    ) -> None:
        self._app, self._metrics, self._limits, self._is_local = app, metrics, limits, is_local
        self._token = token and f"bearer {token}".encode()
        self._open, self._bytes = 0, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await self._stream(scope, receive, send)
        else:
            await self._request(scope, receive, send)

    async def _request(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status, held = perf_counter(), 499, 0

        async def counted() -> Message:
            nonlocal held
            size = len((message := await receive()).get("body", b""))
            held, self._bytes = held + size, self._bytes + size
            if self._bytes > _BODIES_AT_ONCE * self._limits.body:
                raise RefusalError(503, "The server holds too many large bodies. Try again soon.")
            return message

        async def noted(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        self._open += 1
        try:
            if scope["path"] not in _OPEN_TO_ALL:
                self._admit(scope)
            await self._app(scope, counted, noted)
        except ClientDisconnect:
            pass
        except Exception as error:  # noqa: BLE001  Every request gets an answer.
            code, message = _status_and_message(error)
            await json_response({"error": message}, code)(scope, receive, noted)
        finally:
            self._open, self._bytes = self._open - 1, self._bytes - held
            self._metrics.count(scope, status, perf_counter() - started)

    async def _stream(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._open += 1
        try:
            self._admit(scope)
            with self._metrics.streams.track_inprogress():
                await self._app(scope, receive, send)
        except RefusalError as error:
            await json_response({"error": str(error)}, error.status)(scope, receive, send)
        finally:
            self._open -= 1

    def _admit(self, scope: Scope) -> None:
        headers = dict(scope["headers"])
        if self._token:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if not hmac.compare_digest(scheme.lower() + b" " + given, self._token):
                raise RefusalError(401, "Send the header `Authorization: Bearer TOKEN`.")
        elif self._is_local:
            # A page in the user's browser can reach loopback too, under a name of its own.
            host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
            if not (_names_loopback(b"//" + host) and (not origin or _names_loopback(origin))):
                raise RefusalError(403, "Without a token, Host and Origin must be this machine's.")
        if self._open > self._limits.connections:
            most = self._limits.connections
            raise RefusalError(503, f"The server has its limit of {most:,} connections.")


@lru_cache(maxsize=64)
def _names_loopback(url: bytes) -> bool:
    with suppress(ValueError):
        return is_loopback(urlsplit(url.decode()).hostname or "")
    return False


def _for_a_client(message: str) -> str:
    """Name what a request can give in place of an option, and leave out advice on other options."""
    for flag, words in _IN_A_REQUEST.items():
        message = message.replace(flag, words)
    first, *others = re.split(r"(?<=\.) (?=[A-Z])", message)
    return " ".join([first, *(each for each in others if not re.search(r" --[a-z]", each))])


def _status_and_message(error: Exception) -> tuple[int, str]:
    if isinstance(error, RefusalError):
        return error.status, str(error)
    if isinstance(error, UnicodeError):
        return 400, "The request holds text that is not valid Unicode."
    if isinstance(error, WingspanError):
        return 422, _for_a_client(str(error))
    log.error(f"A request failed: {type(error).__name__}: {error}")
    return 500, "The server failed on this request. Its log says why."
