"""What a service's ports say about it: that it took the wrong one, or that the one it wants is taken.

A *fixed* port is one that a service listens on by its own choice, and so would want in every worktree.
"""

import re
import time
from dataclasses import dataclass, field

from mcp_server.activities import registry
from mcp_server.activities import store as activity_store
from mcp_server.activities.keeper import record
from mcp_server.activities.models import Activity
from mcp_server.activities.processes import ProcessTable
from mcp_server.host.host import Host

STEADY_SECONDS = 1
"""How long a service must have run to count as up, if no port of its own shows that."""
MISTAKE_SECONDS = 2
"""How long a service may listen only elsewhere. Some open a helper's port just before their own."""
PATIENT_SECONDS = 20
"""The same, for one that is given `$PORT`; and how long one may take to ask for a port that is known to be taken."""

_FIRST_RANDOM_PORT = 32_768
_OF_DEBUGGERS_AND_RELOADERS = (4369, 5005, 5678, 9229, 9230, 24678)
_ADDRESS_IN_USE = re.compile(
    r"(?i)address (?:already )?in use|EADDRINUSE|port is already (?:allocated|in use)"
)


def _open_ports(host: Host, activity: Activity) -> list[int]:
    """`activity.ports` also has the allocated one before that is open."""
    if activity.state != "running" or activity.environment_id != "local":
        return []
    fields = record.read(registry.folder(host, activity.id))
    if "pid" not in fields:
        return []
    return ProcessTable(registry.root(host)).ports(fields)


def _fixed(ports: list[int], own_port: int | None) -> list[int]:
    chosen = [port for port in ports if port != own_port and port < _FIRST_RANDOM_PORT]
    return [port for port in chosen if port not in _OF_DEBUGGERS_AND_RELOADERS]


def problem(host: Host, activity: Activity) -> str | None:
    """For a service that runs. It follows the service's name."""
    row = activity_store.get(host.db, activity.id)
    if activity.state != "running" or (row.probed_port and activity.readiness == "ready"):
        return None
    ports = _open_ports(host, activity)
    elsewhere = _fixed(ports, row.port)
    if row.port and row.probed_port == row.port and row.port not in ports and elsewhere:
        return (
            f"listens on port {', '.join(map(str, elsewhere))}, and not on its own, {row.port}. "
            "Have its command in .moorage.toml listen on $PORT, trust that with `moorage init`, and restart it."
        )
    if not ports and _ADDRESS_IN_USE.search(registry.log(host, activity.id).tail(30, 4000).text):
        return "listens on no port, and says that its address is in use. Have it listen on $PORT."
    return None


@dataclass
class Watch:
    """Tells one `up` when it has looked long enough at the services that run."""

    host: Host
    gone_wrong: set[str] = field(default_factory=set)
    _first_seen: dict[tuple[str, str], float] = field(default_factory=dict)

    def _has_lasted(self, activity: Activity, what: str, seconds: float) -> bool:
        now = time.monotonic()
        return now - self._first_seen.setdefault((activity.id, what), now) >= seconds

    def has_gone_wrong(self, activity: Activity) -> bool:
        if problem(self.host, activity) is None:
            self._first_seen.pop((activity.id, "wrong"), None)
            return False
        is_given_its_port = re.search(r"\$\{?PORT\b", activity.command)
        if self._has_lasted(activity, "wrong", PATIENT_SECONDS if is_given_its_port else MISTAKE_SECONDS):
            self.gone_wrong.add(activity.id)
        return activity.id in self.gone_wrong

    def is_steady(self, activity: Activity) -> bool:
        """For one that has just become ready, and may yet die of a port that another worktree has."""
        row = activity_store.get(self.host.db, activity.id)
        if len(_fixed(activity.ports, row.port)) < self._fixed_ports_elsewhere(row):
            return self._has_lasted(activity, "ready", PATIENT_SECONDS)
        return bool(row.probed_port) or self._has_lasted(activity, "ready", STEADY_SECONDS)

    def _fixed_ports_elsewhere(self, row: activity_store.ActivityRow) -> int:
        """How many the same service has in another workspace."""
        twins = activity_store.unfinished(self.host.db, owner_session_id=row.owner_session_id, name=row.name)
        counts = [
            len(_fixed(registry.observe(self.host, twin).ports, twin.port))
            for twin in twins
            if twin.id != row.id
        ]
        return max(counts, default=0)
