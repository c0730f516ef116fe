"""The console's routes, and the server around them."""

import errno
import socket
from functools import partial
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from mcp_server.base.errors import MoorageError
from mcp_server.console import api, sites
from mcp_server.console.access import ADDRESS, Access, guarded
from mcp_server.host.host import Host

STATIC = Path(__file__).with_name("static")
USUAL_PORT = 7117
"""Browsers keep the language and the theme for each port, so the same one is tried first."""


def listen(port: int | None) -> socket.socket:
    """A socket on loopback: on `port`, or without one, on the usual port or else any that is free."""
    if port is None:
        try:
            return socket.create_server((ADDRESS, USUAL_PORT))
        except OSError:
            return listen(0)
    try:
        return socket.create_server((ADDRESS, port))
    except OSError as problem:
        if problem.errno == errno.EADDRINUSE:
            message = f"Port {port} is in use."
        else:
            message = f"Port {port} cannot be opened ({problem.strerror})."
        raise MoorageError("TARGET_UNAVAILABLE", message, "Choose another, or leave --port out.") from None


def _page(access: Access, request: Request) -> Response:
    if access.admits(request.query_params.get("token", "")):
        return FileResponse(STATIC / "index.html")
    return FileResponse(STATIC / "locked.html", 401)


def create_app(host: Host, access: Access) -> ASGIApp:
    routes = [
        Route("/", partial(_page, access)),
        Route("/api/{operation}", partial(api.answer, host, access), methods=["POST"]),
        Route("/sites/{loop}", partial(sites.address, access), methods=["POST"]),
        Route("/sites/{key}/{loop}/{rev:int}/{path:path}", partial(sites.serve, host, access)),
        # The page's own code holds no data, and a browser cannot add a header to an import.
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
    return guarded(Starlette(routes=routes), access)


def create_server(host: Host, access: Access) -> uvicorn.Server:
    """Run it with `run([listen(...)])`. It keeps no access log, which would hold the token."""
    return uvicorn.Server(
        uvicorn.Config(
            create_app(host, access),
            log_level="warning",
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=5,
        )
    )
