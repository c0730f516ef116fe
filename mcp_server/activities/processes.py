"""Looking at an activity's processes from outside: its tree, its ports, and survivors of a dead keeper."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from mcp_server.activities.keeper import platforms
from mcp_server.activities.keeper.record import Record
from mcp_server.activities.keeper.record import read as read_record
from mcp_server.base import spellings

if TYPE_CHECKING:
    import psutil

MARKER = "MOORAGE_ACTIVITY_ID"
SEEN = "seen"
"""A file in an activity's folder: the pid and birth of each process that was once proven to be its own."""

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
        return self._census.members(record)

    def ports(self, record: Record) -> list[int]:
        members = self.members(record)
        if record.get("coverage") != "owned-tree":
            return ports_of(members)
        inodes = [inode for pid in members for inode in platforms.socket_inodes(pid)]
        return sorted({self._listening[inode] for inode in inodes if inode in self._listening})

    def sole_ports(self, record: Record) -> list[int]:
        """Without those that another program listens on too, at another address: a client might reach that one."""
        if record.get("coverage") != "owned-tree":
            return self._sole_ports_by_process(record)
        ours = {inode for pid in self.members(record) for inode in platforms.socket_inodes(pid)}
        if not ours:
            return []
        shared = {port for inode, port in self._listening.items() if inode not in ours}
        return sorted({port for inode, port in self._listening.items() if inode in ours} - shared)

    def _sole_ports_by_process(self, record: Record) -> list[int]:
        """macOS shows the whole machine's sockets only to root, so only the user's own programs are compared."""
        members = self.members(record)
        ports = ports_of(members)
        if not ports:
            return []
        others = [pid for pid in self._census.everyone if pid not in members]
        return sorted(set(ports) - set(ports_of(others)))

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
    def _census(self) -> "Census":
        return Census(self._activities)


class Census:
    """One look at every process, for the signs of which activity it belongs to where no subreaper can tell.

    A stored pid proves nothing. The proof is the inherited marker, an exact start time on record, or output that
    goes to the activity's live keeper. Then come the descendants of those, and the rest of their sessions.
    macOS hides the marker of its own programs, such as `sh` and `sleep` (`sysctl_procargsx` in xnu).
    """

    def __init__(self, activities: str) -> None:
        import psutil

        self._activities = activities
        self.everyone: dict[int, psutil.Process] = {}
        self._keepers: dict[int, str] = {}
        """The activity's id for each keeper, and for each of its forks."""
        self._keepers_sessions: dict[int, int] = {}
        self._children: dict[int, list[int]] = {}
        self._sessions: dict[int, int] = {}
        self._markers: dict[int, str | None] = {}
        for process in living():
            with suppress(psutil.Error, OSError):  # It has ended, or is another user's.
                self._note(process)

    def _note(self, process: "psutil.Process") -> None:
        words = process.cmdline()
        if "moorage-keeper" in words and self._keeps_one_of_ours(process, words[-1]):
            self._keepers[process.pid] = os.path.basename(words[-1])
            self._keepers_sessions[process.pid] = os.getsid(process.pid)
            return
        if f"\0mcp_server\0notifier\0{os.path.dirname(self._activities)}\0" in "\0".join([*words, ""]):
            return
        self.everyone[process.pid] = process
        self._children.setdefault(process.ppid(), []).append(process.pid)
        self._sessions[process.pid] = os.getsid(process.pid)
        self._markers[process.pid] = process.environ().get(MARKER)

    def _keeps_one_of_ours(self, keeper: "psutil.Process", folder: str) -> bool:
        """The state directory may have moved since the keeper was given `folder`, or have another spelling."""
        if os.path.dirname(folder) == self._activities:
            return True
        with suppress(OSError):
            return os.path.samefile(os.path.dirname(keeper.cwd()), self._activities)
        return False

    def members(self, record: Record) -> list[int]:
        """The processes of the activity that has this record, whose keeper is alive."""
        leader = int(record.get("pid", -1))
        pids = {pid for pid, session in self._sessions.items() if session == leader}
        if record.get("birth") and platforms.birth(leader) not in ("", record["birth"]):
            pids.clear()  # The command has ended, and another process has got its pid.
        keeper = int(record.get("keeper", -1))
        if keeper in self._keepers:
            pids.update(self.proven(self._keepers[keeper], record))
        return sorted(pids)

    def proven(self, activity_id: str, record: Record) -> list[int]:
        leader = int(record.get("pid", -1))
        pids = {pid for pid, marker in self._markers.items() if marker == activity_id}
        pids.update(self._writing_to_keeper(activity_id, record))
        for pid, birth in [(leader, record.get("birth")), *self._seen(activity_id)]:
            if pid in self.everyone and birth and platforms.birth(pid) == birth:
                pids.add(pid)
        if any(self._sessions.get(pid) == leader for pid in pids):
            pids.update(pid for pid, session in self._sessions.items() if session == leader)
        queue = list(pids)
        while queue:
            one = queue.pop()
            # A session is only ever inherited, so all who are in one descend from its leader.
            led = [pid for pid, session in self._sessions.items() if session == one]
            found = {*self._children.get(one, []), *led} - pids
            pids.update(found)
            queue += found
        # A readiness command carries the marker too. It alone runs in the keeper's own session.
        keepers_session = self._keepers_sessions.get(int(record.get("keeper", -1)), -1)
        return sorted(pid for pid in pids if self._sessions.get(pid) != keepers_session)

    def _writing_to_keeper(self, activity_id: str, record: Record) -> list[int]:
        """Only while the keeper holds the pipe or terminal: after that, its name may be given to another."""
        keeper = int(record.get("keeper", -1))
        if self._keepers.get(keeper) != activity_id:
            return []
        outputs = {platforms.descriptor(keeper, int(number)) for number in record.get("outputs", "").split()}
        outputs.discard("")
        if not outputs:
            return []
        return [
            pid for pid in self.everyone for number in (1, 2) if platforms.descriptor(pid, number) in outputs
        ]

    def _seen(self, activity_id: str) -> list[tuple[int, str]]:
        try:
            with open(f"{self._activities}/{activity_id}/{SEEN}", errors="replace") as file:
                lines = [line.strip().partition(" ") for line in file]
        except OSError:
            return []
        return [(int(pid), birth) for pid, _, birth in lines if pid.isdecimal()]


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
    """The processes that are provably this activity's, when no keeper can vouch for them."""
    census = Census(activities)
    return [census.everyone[pid] for pid in census.proven(activity_id, record)]


def of_activities(folders: Collection[str]) -> set[int]:
    """The pids that provably belong to the activities in these folders, which are of one state directory."""
    if not folders:
        return set()
    census = Census(os.path.commonpath(list(map(os.path.dirname, folders))))
    return {pid for folder in folders for pid in census.proven(os.path.basename(folder), read_record(folder))}


def is_untraceable(pid: int) -> bool:
    """Whether nothing tells who started it: it has left its parent and first session, and shows no inherited variables.

    They may be hidden by macOS, replaced by its launcher, or overwritten by a title that it gave itself.
    """
    import psutil

    with suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        session = os.getsid(pid)
        is_detached = session == pid or not psutil.pid_exists(session)
        # macOS has no subreapers, so every orphan goes to launchd, which is process 1.
        return process.ppid() == 1 and is_detached and not _shows_inherited_variables(process)
    return False


def _shows_inherited_variables(process: "psutil.Process") -> bool:
    """Every login has a `HOME`, so a process that shows neither that nor a marker has lost what it inherited."""
    import psutil

    with suppress(psutil.AccessDenied, OSError):
        return not {"HOME", MARKER}.isdisjoint(process.environ())
    return False


def working_in(root: str, since: float) -> list[int]:
    """Processes begun after `since` whose folder is under `root`: a lost activity may have left them unmarked."""
    import psutil

    ours = {process.pid for process in psutil.Process().parents()}
    pids = []
    for process in living():
        with suppress(psutil.Error):
            inside = spellings.within(root, process.cwd()) is not None
            if inside and process.pid not in ours and process.create_time() >= since - 1:
                pids.append(process.pid)
    return pids


def is_this_boot(boot: str) -> bool:
    """`boot` is a stored `platforms.boot_id`. On macOS, versions up to 0.2.0 stored the time of the boot."""
    if not boot.isdigit():
        return boot == platforms.boot_id()
    import psutil

    return int(boot) == round(psutil.boot_time())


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
