"""The processes that use a folder, whoever started them. They are only looked at: never adopted or signalled."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from mcp_server.activities import processes
from mcp_server.activities.keeper import platforms
from mcp_server.base import generated, spellings

_CHANNELS = ("pipe:", "socket:")
_FIND_ACTIONS = frozenset(
    {"-delete", "-exec", "-execdir", "-ok", "-okdir", "-fls", "-fprint", "-fprint0", "-fprintf"}
)
"""The words that make `find` change something."""


@dataclass(frozen=True)
class User:
    pid: int
    name: str
    writing: str | None
    """A file in the folder that it has open for writing. None if its working directory is in the folder."""


def using(root: Path, *, besides_activities: Collection[str] = ()) -> list[User]:
    """Who works in `root`, besides the caller's own client and shell, and the activities with these folders."""
    activity_ids = {os.path.basename(folder) for folder in besides_activities}
    users = []
    for pid in sorted(set(psutil.pids()) - {os.getpid()}):
        with suppress(psutil.Error, OSError):  # It has ended, or is another user's.
            writing = None
            if spellings.within(root, _cwd(pid)) is None:
                writing = _first_written_file(pid, root)
                if writing is None:
                    continue
            process = psutil.Process(pid)
            if _only_looks(process) or _is_callers_own(process) or _is_part_of(process, activity_ids):
                continue
            users.append(User(pid, process.name(), writing))
    if users and besides_activities and not platforms.HAS_PROC:  # macOS hides the marker of `sh` or `sleep`.
        theirs = processes.of_activities(besides_activities)
        return [user for user in users if user.pid not in theirs]
    return users


def _cwd(pid: int) -> str:
    if platforms.HAS_PROC:
        # Asking /proc directly is twenty times as quick, and this is asked of every process.
        return os.readlink(f"/proc/{pid}/cwd")
    return psutil.Process(pid).cwd()


def _first_written_file(pid: int, root: Path) -> str | None:
    """Caches are left out, since build daemons hold files there between builds."""
    for number in platforms.descriptors(pid):
        target = platforms.descriptor(pid, number)
        path = spellings.within(root, target)
        if path is None or not os.path.isfile(target):
            continue
        if platforms.is_for_writing(pid, number) and not generated.is_in_named_cache(path):
            return path
    return None


def _variable(process: psutil.Process, name: str) -> str | None:
    with suppress(psutil.Error):
        return process.environ().get(name)
    return None


def _only_looks(process: psutil.Process) -> bool:
    """Another inspection, or an editor's background `git status`: both carry git's sign for a mere look."""
    if process.name() == "find" and not platforms.HAS_PROC:  # macOS hides its environment.
        return _FIND_ACTIONS.isdisjoint(process.cmdline())
    return process.name() in ("git", "find") and _variable(process, "GIT_OPTIONAL_LOCKS") == "0"


def _is_part_of(process: psutil.Process, activity_ids: Collection[str]) -> bool:
    lineage = [process, *process.parents()]
    return any(_variable(member, processes.MARKER) in activity_ids for member in lineage)


def _is_callers_own(process: psutil.Process) -> bool:
    """Whether it started this process, is in its shell pipeline, or is a helper of its client."""
    me = psutil.Process()
    above_me = me.parents()
    if process in above_me:
        return True
    # Launchers, such as `uvx` or `sh -c`, pass their input on. The client is at its other end.
    client = next(
        (
            ancestor
            for ancestor in above_me
            if platforms.descriptor(ancestor.pid, 0) != platforms.descriptor(me.pid, 0)
        ),
        None,
    )
    return _is_in_my_pipeline(process) or (client is not None and _is_helper(process, client))


def _is_in_my_pipeline(process: psutil.Process) -> bool:
    """As `jq` and `less` are in `moorage worktrees --json | jq . | less`."""
    siblings = psutil.Process(os.getppid()).children()
    readers = {platforms.descriptor(sibling.pid, 0): sibling.pid for sibling in siblings}
    pid = os.getpid()
    while pid != process.pid:
        output = platforms.descriptor(pid, 1)
        if not output.startswith("pipe:") or output not in readers:
            return False
        pid = readers.pop(output)  # Each is taken once, so a ring of pipes ends too.
    return True


def _is_helper(process: psutil.Process, client: psutil.Process) -> bool:
    """Whether the client talks to it, or to its parent, over both input and output, as to an MCP or language server.

    A command that the client left running has no such input. A second Moorage server is another conversation,
    except under Claude Code, which has one server and runs its hooks beside it.
    """
    lineage = [process, *process.parents()]
    if client not in lineage[1:]:
        return False
    child = lineage[lineage.index(client) - 1]
    if not all(platforms.descriptor(child.pid, number).startswith(_CHANNELS) for number in (0, 1)):
        return False
    words = [os.path.basename(word) for word in process.cmdline()]
    is_server = "serve" in words and not {"moorage", "mcp_server"}.isdisjoint(words)
    return not is_server or _variable(process, "CLAUDE_CODE_SESSION_ID") is not None
