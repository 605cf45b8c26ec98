"""Puts the endpoints and the console's files behind the security checks, and serves them."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator
from importlib import resources

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from fleet.api.app import Fleet
from fleet.console.common import handle_error
from fleet.console.metrics_routes import MetricsRoutes
from fleet.console.page_routes import PageRoutes
from fleet.console.security import SecurityMiddleware
from fleet.console.server_socket import ServerSocket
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


def _site(app: Fleet, publisher: Publisher, listen_on: ServerSocket) -> ASGIApp:
    files = _files()

    async def file(request: Request) -> Response:
        content, kind = files[request.scope["path"]]
        return Response(content, media_type=kind)

    routes = [*MetricsRoutes(app, publisher).routes, *PageRoutes(app).routes, *(Route(path, file) for path in files)]
    site = Starlette(routes=routes, exception_handlers={FleetError: handle_error, HTTPException: handle_error})
    return SecurityMiddleware(
        GZipMiddleware(site, compresslevel=1), listen_on.host, listen_on.token, {"/healthz", *files}
    )


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command handles signals itself, so Uvicorn must not."""
        yield


async def serve(app: Fleet, publisher: Publisher, listen_on: ServerSocket) -> None:
    """Serves until it is cancelled. Then requests under way get a moment to finish."""
    if listen_on.socket is None:
        taken = listen_on.address
        message = f"{taken} is in use, so this coordinator serves no HTTP until it is free; it can still lead"
        event(logging.WARNING, "coordinator_port_taken", message)
    while listen_on.socket is None:
        await asyncio.sleep(_RETRY_SECONDS)
        listen_on.open()
    config = uvicorn.Config(
        _site(app, publisher, listen_on),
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
    server, url = _Server(config), f"http://{listen_on.address}/"
    serving = asyncio.create_task(server.serve([listen_on.socket]))
    needs = " and needs the token" if listen_on.token else ""
    event(logging.INFO, "coordinator_listening", f"the console is at {url}{needs}", url=url)
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = True
        await serving
