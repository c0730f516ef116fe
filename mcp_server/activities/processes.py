"""Looking at an activity's processes from outside: its tree, its ports, and survivors of a dead keeper."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from mcp_server.activities.keeper import platforms
from mcp_server.activities.keeper.record import Record

if TYPE_CHECKING:
    import psutil

MARKER = "MOORAGE_ACTIVITY_ID"

_keepers: dict[tuple[int, int], int] = {}
"""The nearest keeper above each process seen, by its pid and `/proc` inode. Under a subreaper it never changes."""


class ProcessTable:
    """One look at the machine, shared by all the activities in an answer."""

    def __init__(self, activities: str) -> None:
        self._activities = activities

    def members(self, record: Record) -> list[int]:
        """The processes of a live keeper's tree."""
        if record.get("coverage") == "owned-tree":
            return self._trees.get(int(record["keeper"]), [])
        leader = int(record.get("pid", -1))
        return [pid for pid, session in self._sessions.items() if session == leader]

    def ports(self, record: Record) -> list[int]:
        members = self.members(record)
        if record.get("coverage") != "owned-tree":
            return ports_of(members)
        inodes = [inode for pid in members for inode in platforms.socket_inodes(pid)]
        return sorted({self._listening[inode] for inode in inodes if inode in self._listening})

    def sole_ports(self, record: Record) -> list[int]:
        """Without those that another program listens on too, at another address: a client might reach that one."""
        if record.get("coverage") != "owned-tree":
            return self.ports(record)
        ours = {inode for pid in self.members(record) for inode in platforms.socket_inodes(pid)}
        if not ours:
            return []
        shared = {port for inode, port in self._listening.items() if inode not in ours}
        return sorted({port for inode, port in self._listening.items() if inode in ours} - shared)

    @cached_property
    def _listening(self) -> dict[str, int]:
        return platforms.listening_ports()

    @cached_property
    def _trees(self) -> dict[int, list[int]]:
        """The processes under each keeper, by the keeper's pid."""
        global _keepers
        with os.scandir("/proc") as entries:
            inodes = {int(entry.name): entry.inode() for entry in entries if entry.name.isdigit()}
        keeper_of = {pid: keeper for (pid, inode), keeper in _keepers.items() if inodes.get(pid) == inode}
        for pid in inodes:
            if pid not in keeper_of:
                self._find_keeper(pid, keeper_of)
        trees: dict[int, list[int]] = {}
        for pid in inodes:
            if keeper_of[pid] not in (0, pid):
                trees.setdefault(keeper_of[pid], []).append(pid)
        # A keeper's fresh fork looks like a keeper until it execs, so only one with a tree is remembered.
        _keepers = {
            (pid, inode): keeper_of[pid]
            for pid, inode in inodes.items()
            if keeper_of[pid] != pid or pid in trees
        }
        return trees

    def _find_keeper(self, pid: int, keeper_of: dict[int, int]) -> None:
        """Walk up from `pid`, and note the nearest keeper of each process on the way: 0 if it has none."""
        chain = []
        while pid and pid not in keeper_of and pid not in chain:
            chain.append(pid)
            facts = platforms.facts(pid)
            if facts is None or platforms.is_notifier(pid, self._activities):  # It has gone, or is nobody's.
                pid = 0
            elif platforms.is_keeper(pid, self._activities):
                keeper_of[pid] = pid
            else:
                pid, _, _ = facts
        keeper_of.update(dict.fromkeys(chain, keeper_of.get(pid, 0)))

    @cached_property
    def _sessions(self) -> dict[int, int]:
        import psutil

        sessions = {}
        for pid in psutil.pids():
            with suppress(OSError):
                sessions[pid] = os.getsid(pid)
        return sessions


def ports_of(pids: list[int]) -> list[int]:
    import psutil

    ports: set[int] = set()
    for pid in pids:
        with suppress(psutil.Error):
            sockets = psutil.Process(pid).net_connections("tcp")
            ports.update(socket.laddr.port for socket in sockets if socket.status == psutil.CONN_LISTEN)
    return sorted(ports)


def living() -> Iterator["psutil.Process"]:
    import psutil

    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE and pid != os.getpid():
                yield process


def is_running(pid: int, birth: str) -> bool:
    """Whether the process that had this `platforms.birth` lives. It is for one that holds no lock of ours."""
    import psutil

    with suppress(psutil.Error, ValueError):
        is_zombie = psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        return not is_zombie and platforms.birth(pid) == birth
    return False


def survivors(activity_id: str, record: Record, activities: str) -> list["psutil.Process"]:
    """The processes that are provably this activity's, when no keeper can vouch for them.

    A stored pid proves nothing. The proof is the inherited marker or the command's exact start time; then
    the descendants of those, and the rest of the command's session if one of those is still in it.
    """
    import psutil

    leader = int(record.get("pid", -1))
    everyone = {}
    proven = set()
    in_session = set()
    children: dict[int, list[int]] = {}
    for process in living():
        with suppress(psutil.Error, OSError):
            words = process.cmdline()
            if "moorage-keeper" in words and os.path.dirname(words[-1]) == activities:
                continue
            everyone[process.pid] = process
            children.setdefault(process.ppid(), []).append(process.pid)
            if os.getsid(process.pid) == leader:
                in_session.add(process.pid)
            if process.environ().get(MARKER) == activity_id:
                proven.add(process.pid)
    if leader in everyone and record.get("birth") and platforms.birth(leader) == record["birth"]:
        proven.add(leader)
    if proven & in_session:
        proven = proven | in_session
    queue = list(proven)
    with_descendants = {}
    while queue:
        pid = queue.pop()
        with_descendants[pid] = everyone[pid]
        queue += children.pop(pid, [])
    return list(with_descendants.values())


def working_in(root: str, since: float) -> list[int]:
    """Processes begun after `since` whose folder is under `root`: a lost activity may have left them unmarked."""
    import psutil

    ours = {process.pid for process in psutil.Process().parents()}
    pids = []
    for process in living():
        with suppress(psutil.Error):
            inside = f"{process.cwd()}/".startswith(f"{root}/")
            if inside and process.pid not in ours and process.create_time() >= since - 1:
                pids.append(process.pid)
    return pids


def boot() -> str:
    if platforms.HAS_PROC:
        return platforms.boot_id()
    import psutil

    return str(round(psutil.boot_time()))


def describe(pids: list[int]) -> str:
    """The first few processes' names and ids."""
    import psutil

    named = []
    for pid in pids[:5]:
        with suppress(psutil.Error):
            named.append(f"{psutil.Process(pid).name()} (pid {pid})")
    description = ", ".join(named)
    if len(pids) > 5:
        description += f" and {len(pids) - 5} more"
    return description


def wake_keeper(folder: str, record: Record) -> None:
    """Continue a keeper that was frozen with SIGSTOP. Its command line proves that the pid is still its own."""
    import psutil

    with suppress(psutil.Error, KeyError, ValueError):
        keeper = psutil.Process(int(record["keeper"]))
        *_, name, own_folder = keeper.cmdline()
        if name == "moorage-keeper" and os.path.basename(own_folder) == os.path.basename(folder):
            keeper.resume()
