"""The server's routes, and running it."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, Router, WebSocketRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from wingspan.errors import OptionError, listing
from wingspan.files import StrPath
from wingspan.serve.guard import Guard, ServerMetrics, is_loopback
from wingspan.serve.hosting import Registry
from wingspan.serve.openapi import describe_routes
from wingspan.serve.predicting import PredictionRoutes
from wingspan.serve.protocol import ProtocolRoutes
from wingspan.serve.requests import RefusalError, RequestLimits, json_response
from wingspan.serve.streams import StreamRoutes

log = logging.getLogger(__name__)

_STOP_SECONDS = 20  # Requests in hand get this long after SIGTERM. Kubernetes allows 30.
_SPARE_CONNECTIONS = 100  # These are told that the server is full, or ask after its health.


def create_app(
    models: Sequence[StrPath],
    *,
    token: str | None = None,
    is_local: bool = True,
    limits: RequestLimits | None = None,
) -> ASGIApp:
    """Return the server as an ASGI application.

    With a `token`, every request but the health checks must carry it. Without one, `is_local`
    refuses requests whose Host or Origin is not this machine.
    """
    registry, limits = Registry(models), limits or RequestLimits()
    own, protocol = PredictionRoutes(registry, limits), ProtocolRoutes(registry, limits)
    meter, streams = ServerMetrics(registry), StreamRoutes(registry, limits)

    async def metrics(_: Request) -> Response:
        return Response(generate_latest(meter.registry), media_type=CONTENT_TYPE_LATEST)

    async def openapi(_: Request) -> Response:
        return json_response(await asyncio.to_thread(describe_routes, registry, bool(token)))

    async def missing(scope: Scope, receive: Receive, send: Send) -> None:
        raise RefusalError(404, "There is no such route. /openapi.json lists them.")

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        following = asyncio.create_task(registry.follow())
        yield
        following.cancel()

    routes: list[BaseRoute] = []
    for model in ("", "/models/{name}"):
        for answer in (own.predict, own.explain, own.forecast):
            routes.append(Route(f"{model}/{answer.__name__}", answer, methods=["POST"]))
        routes.append(WebSocketRoute(f"{model}/stream", streams.stream))
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        routes.append(Route(f"{model}/infer", protocol.infer, methods=["POST"]))
        routes += [Route(model, protocol.metadata), Route(f"{model}/ready", protocol.ready)]
    routes += [
        Route(path, protocol.health) for path in ("/health", "/v2/health/live", "/v2/health/ready")
    ]
    routes += [Route("/v2", protocol.server), Route("/v2/", protocol.server)]
    routes += [Route("/metrics", metrics), Route("/openapi.json", openapi)]
    router = Router(routes, redirect_slashes=False, default=missing, lifespan=lifespan)
    return Guard(router, meter, limits, token, is_local)


def serve(
    models: Sequence[StrPath],
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    token: str | None = None,
    allow_anyone: bool = False,
    limits: RequestLimits | None = None,
) -> None:
    """Serve models until SIGTERM or Ctrl-C, and then finish the requests in hand.

    Any other `host` than loopback needs a `token`, or else `allow_anyone`. With a `port` of 0, a
    free one is chosen and logged.
    """
    if not (token or allow_anyone or is_loopback(host)):
        raise OptionError(
            f"On {host or 'every address'}, other machines could use the models. Set "
            "WINGSPAN_TOKEN or pass --token. Behind a proxy that checks, pass --allow-anyone."
        )
    if not 0 <= port < 2**16:
        raise OptionError(f"--port is from 0 to 65,535, not {port}.")
    limits = limits or RequestLimits()
    app = create_app(models, token=token, is_local=not allow_anyone, limits=limits)
    most = limits.connections + _SPARE_CONNECTIONS
    _allow_open_files(2 * most)
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        limit_concurrency=most,
        timeout_graceful_shutdown=_STOP_SECONDS,
        ws="websockets-sansio",
        ws_max_size=limits.body,
        ws_per_message_deflate=False,
    )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family, backlog=config.backlog) as listening:
        address = f"[{host}]" if ":" in host else host
        names = listing((str(path) for path in models), 20)
        log.info(f"Serving {names} at http://{address}:{listening.getsockname()[1]}")
        with suppress(KeyboardInterrupt):  # Uvicorn raises the signal again once it has stopped.
            uvicorn.Server(config).run([listening])


def _allow_open_files(count: int) -> None:
    """Raise the process's limit on open files, which is often 1,024, as far as it may be."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard)
            )
