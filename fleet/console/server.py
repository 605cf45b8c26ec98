"""Puts the endpoints and the console's files behind the security checks, and serves them."""

import asyncio
import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from importlib import resources

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route, Router
from starlette.types import ASGIApp

from fleet.api.app import Fleet
from fleet.console.common import handle_error
from fleet.console.metrics_routes import MetricsRoutes
from fleet.console.page_routes import PageRoutes
from fleet.console.security import SecurityMiddleware
from fleet.console.server_socket import ServerSocket
from fleet.console.tokens import Tokens
from fleet.coordinator.publisher import Publisher
from fleet.errors import FleetError
from fleet.util.log_events import event

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_RETRY_SECONDS = 1.0
_GRACE_SECONDS = 3


def _files() -> dict[str, tuple[bytes, str]]:
    """Read at the start, so that no request names a file, and an upgrade on disk does not mix two releases."""
    found = {}
    for file in resources.files("fleet.console").joinpath("static").iterdir():
        if kind := _TYPES.get(file.name.rpartition(".")[2]):
            found["/" if file.name == "index.html" else f"/static/{file.name}"] = file.read_bytes(), kind
    return found


def _site(app: Fleet, publisher: Publisher, listen_on: ServerSocket, tokens: Tokens) -> ASGIApp:
    files = _files()

    async def file(request: Request) -> Response:
        content, kind = files[request.scope["path"]]
        return Response(content, media_type=kind)

    metrics = MetricsRoutes(app, publisher).routes
    routes = [
        *metrics,
        *(Route(f"{route.path}/", route.endpoint) for route in metrics),
        *PageRoutes(app).routes,
        *(Route(path, file) for path in files),
    ]
    site = Starlette(routes=routes, exception_handlers={FleetError: handle_error, HTTPException: handle_error})
    _never_redirect(site.router)
    public = {"/healthz", "/healthz/", *files}
    return SecurityMiddleware(GZipMiddleware(site, compresslevel=1), listen_on, tokens, public)


def _never_redirect(router: Router) -> None:
    """Starlette's redirect for a final slash gives a whole URL, which lacks the prefix that a proxy has stripped."""
    router.redirect_slashes = False
    for route in router.routes:
        if isinstance(route, Mount) and isinstance(route.app, Router):
            _never_redirect(route.app)


def _announce(url: str, tokens: Tokens) -> None:
    event(logging.INFO, "coordinator_listening", f"the console is at {url} and needs its token", url=url)
    if tokens.console_was_made:
        # The link is not logged, since handlers send records elsewhere. Browsers send no fragment to a server.
        # One write keeps it apart from the log's lines, and the coordinator must run on if nobody reads it.
        line = f"Open the console with this link: {url}#token={tokens.console}\n"
        with contextlib.suppress(OSError):
            # If standard output was closed at the start, its descriptor may now be a socket's.
            if sys.stdout is not None:
                os.write(sys.stdout.fileno(), line.encode())


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command handles signals itself, so Uvicorn must not."""
        yield


async def serve(app: Fleet, publisher: Publisher, listen_on: ServerSocket, tokens: Tokens) -> None:
    """Serves until it is cancelled. Then requests under way get a moment to finish."""
    if listen_on.socket is None:
        taken = listen_on.address
        message = f"{taken} is in use, so this coordinator serves no HTTP until it is free; it can still lead"
        event(logging.WARNING, "coordinator_port_taken", message)
    while listen_on.socket is None:
        await asyncio.sleep(_RETRY_SECONDS)
        listen_on.open()
    config = uvicorn.Config(
        _site(app, publisher, listen_on, tokens),
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listen_on.socket]))
    # Any sooner, the link would give the token to whichever program had the port.
    _announce(listen_on.url, tokens)
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = True
        await serving
