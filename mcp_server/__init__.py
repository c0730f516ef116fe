"""Moorage: a safe place for coding agents to work. The public API is `open_host` and `create_server`."""

TYPE_CHECKING = False  # Not imported from `typing`: this module imports nothing until asked.
if TYPE_CHECKING:
    from mcp_server.catalog.opening import open_host
    from mcp_server.protocol.server import create_server

__all__ = ["create_server", "open_host"]
__version__ = "0.2.0"

_HOMES = {"open_host": "mcp_server.catalog.opening", "create_server": "mcp_server.protocol.server"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES[name]), name)
