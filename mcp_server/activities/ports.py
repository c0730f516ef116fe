"""Allocating ports, and the variables that tell a command the ports of its workspace's services.

A name in a workspace has a *usual* port, kept in the `ports` table, and gets that one whenever it is free.
"""

import errno
import socket
from binascii import crc32

from mcp_server.activities import store
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError

FIRST_PORT = 20_000
PORT_COUNT = 10_000
"""The range lies below those from which systems take the ports of outgoing connections."""

VARIABLE_PREFIX = "MOORAGE_PORT_"


def allocate(db: Database, workspace_id: str, name: str) -> int:
    """Call this in the transaction that records the activity."""
    in_use = {row["port"] for row in db.all("SELECT port FROM activities WHERE state IS NULL")}
    usual = db.value("SELECT port FROM ports WHERE workspace_id = ? AND name = ?", (workspace_id, name))
    if usual and usual not in in_use and _is_free(usual):
        return int(usual)
    _forget_unneeded_ports(db)
    taken = in_use | {row["port"] for row in db.all("SELECT port FROM ports")}
    start = crc32(f"{workspace_id} {name}".encode())
    for step in range(PORT_COUNT):
        port = FIRST_PORT + (start + step) % PORT_COUNT
        if port not in taken and _is_free(port):
            db.run("INSERT OR IGNORE INTO ports VALUES (?, ?, ?)", (port, workspace_id, name))
            return port
    raise MoorageError(
        "LIMIT_EXCEEDED", "No port is free to allocate.", "Stop some activities, or choose a port."
    )


def _forget_unneeded_ports(db: Database) -> None:
    """Those of workspaces that have gone and, once half the range is taken, of names that have long gone unused."""
    db.run(
        "DELETE FROM ports WHERE workspace_id IN (SELECT id FROM workspaces WHERE state IN ('removed', 'forgotten'))"
    )
    if db.value("SELECT count(*) FROM ports") > PORT_COUNT // 2:
        recent = "SELECT port FROM activities WHERE port IS NOT NULL ORDER BY rowid DESC LIMIT 1000"
        db.run(f"DELETE FROM ports WHERE port NOT IN ({recent})")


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


def reserve_service_ports(db: Database, workspace_id: str, names: list[str]) -> dict[str, int]:
    """Each service's port, whether or not it runs. One that another program has taken meanwhile is replaced."""
    ports = {}
    with db.transaction():
        held = {row.name: row.port for row in store.unfinished(db, workspace_id=workspace_id, named=True)}
        for name in names:
            port = held.get(name) or allocate(db, workspace_id, name)
            db.run("INSERT OR REPLACE INTO ports VALUES (?, ?, ?)", (port, workspace_id, name))
            db.run("INSERT OR IGNORE INTO service_ports VALUES (?)", (port,))
            ports[name] = port
    return ports


def reserved_service_ports(db: Database, workspace_id: str) -> dict[str, int]:
    rows = db.all(
        "SELECT name, port FROM ports JOIN service_ports USING (port) WHERE workspace_id = ?", (workspace_id,)
    )
    return {row["name"]: row["port"] for row in rows}


def service_port_variables(db: Database, workspace_id: str) -> dict[str, str]:
    return {port_variable(name): str(port) for name, port in reserved_service_ports(db, workspace_id).items()}


def port_variable(service: str) -> str:
    return VARIABLE_PREFIX + service.upper().replace("-", "_")


def with_service_ports(db: Database, variables: dict[str, str], workspace_id: str) -> dict[str, str]:
    """The variables, with this workspace's ports in place of any other's."""
    rest = {name: value for name, value in variables.items() if not name.startswith(VARIABLE_PREFIX)}
    return rest | service_port_variables(db, workspace_id)
