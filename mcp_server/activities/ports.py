"""A free port that stays the same for a workspace and a name."""

import errno
import socket
from binascii import crc32

from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError

FIRST, COUNT = 20_000, 10_000
"""Below the ranges from which systems take the ports of outgoing connections."""


def allocate(db: Database, workspace_id: str, name: str) -> int:
    """Call this in the transaction that records the activity."""
    in_use = {row["port"] for row in db.all("SELECT port FROM activities WHERE state IS NULL")}
    usual = db.value("SELECT port FROM ports WHERE workspace_id = ? AND name = ?", (workspace_id, name))
    if usual and usual not in in_use and _is_free(usual):
        return int(usual)
    db.run(
        "DELETE FROM ports WHERE workspace_id IN (SELECT id FROM workspaces WHERE state IN ('removed', 'forgotten'))"
    )
    taken = in_use | {row["port"] for row in db.all("SELECT port FROM ports")}
    start = crc32(f"{workspace_id} {name}".encode())
    for port in (FIRST + (start + step) % COUNT for step in range(COUNT)):
        if port not in taken and _is_free(port):
            db.run("INSERT OR IGNORE INTO ports VALUES (?, ?, ?)", (port, workspace_id, name))
            return port
    raise MoorageError(
        "LIMIT_EXCEEDED", "No port is free to allocate.", "Stop some activities, or choose a port."
    )


def _is_free(port: int) -> bool:
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET, ""), (socket.AF_INET6, "::1")):
        try:
            with socket.socket(family) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind((address, port))
        except OSError as problem:
            if problem.errno == errno.EADDRINUSE:
                return False
    return True
