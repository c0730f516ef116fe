"""Reading the clients' states, and judging whether each is still true.

A **report** is what a client's hook last said, as `client_states.py` stored it. An interrupt, an answer to a question
of permission, a crash and a closed terminal may send no event. So a report is held against **signs**: whether the
client's process lives, what its transcript ends with, and whether it has begun a command since.
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from mcp_server.activities import processes
from mcp_server.activities.keeper import platforms
from mcp_server.base import clock
from mcp_server.host.wire import Model
from mcp_server.workspaces import client_states, client_transcripts
from mcp_server.workspaces.client_transcripts import Transcript
from mcp_server.workspaces.models import AgentState

WORKING_SILENCE_SECONDS = 10 * 60
WAITING_SILENCE_SECONDS = 30 * 60
WATCHED_WAITING_SILENCE_SECONDS = 24 * 3600
"""For a client whose transcript would have shown a refusal."""
LONGEST_COMMAND_SECONDS = 6 * 3600
"""A child that has run for longer is more likely a server that the client started late."""
SETTLING_SECONDS = 2
"""What a hook may take, and so how far its report may lag behind its event. A child that is younger may be a hook."""
_ENDED_KEPT_SECONDS = 60
_NO_COMMANDS = ("caffeinate", "systemd-inhibit")
"""A client starts these to keep the machine awake."""


class Report(Model):
    client: str
    session_id: str
    cwd: str
    transcript_path: str | None = None
    state: Literal["working", "waiting", "idle", "failed", "unknown", "ended"]
    detail: str | None = None
    since: float
    seen_at: float
    pid: int
    birth: str


@dataclass(frozen=True)
class Signs:
    transcript: Transcript | None = None
    command_began_at: float | None = None
    """Of a child that the client started after its report, and that still runs."""


@dataclass(frozen=True)
class Client:
    report: Report
    state: AgentState


def living(home: Path) -> list[Client]:
    """The sessions whose processes live, in every project, the oldest state first. The others' files are removed."""
    clients = []
    for file in (home / client_states.FOLDER).glob("*.json"):
        with suppress(OSError):
            report = _read_or_prune(str(file))
            if report:
                clients.append(Client(report, judge(report, _signs_of(report), time.time())))
    return sorted(clients, key=lambda client: client.state.since)


def judge(report: Report, signs: Signs, now: float) -> AgentState:
    """The state of a session that has not ended, and whose process lives."""
    assert report.state != "ended"
    reported = AgentState(
        name=report.client, state=report.state, since=clock.iso(report.since), detail=report.detail
    )
    if report.state in ("idle", "failed", "unknown"):
        return reported
    interrupted_at = _interrupt_after(report, signs.transcript, now)
    if interrupted_at is not None:
        return AgentState(
            name=report.client, state="idle", since=clock.iso(interrupted_at), detail="interrupted"
        )
    if signs.command_began_at is not None and now - signs.command_began_at < LONGEST_COMMAND_SECONDS:
        if report.state == "working":
            return reported
        # The person has agreed, and the next event comes only when the command ends.
        return reported.model_copy(update={"state": "working", "since": clock.iso(signs.command_began_at)})
    silent_since = report.seen_at
    if signs.transcript:
        silent_since = max(silent_since, signs.transcript.written_at)
    if now - silent_since < _longest_silence(report, signs.transcript):
        return reported
    return AgentState(
        name=report.client, state="unknown", since=clock.iso(silent_since), detail=f"last seen {report.state}"
    )


def activity_of(client: Client) -> str | None:
    """The id of the activity in which it runs, as the runner of a hosted agent does."""
    import psutil

    with suppress(psutil.Error, OSError):
        return psutil.Process(client.report.pid).environ().get(processes.MARKER)
    return None


def _interrupt_after(report: Report, transcript: Transcript | None, now: float) -> float | None:
    if transcript is None or transcript.interrupted_at is None:
        return None
    if transcript.interrupted_at >= report.seen_at:
        return transcript.interrupted_at
    # It came while the hook ran. Or the person was quick with a new prompt, but that is soon in the transcript.
    is_just_before = report.seen_at - transcript.interrupted_at < SETTLING_SECONDS
    if is_just_before and now - report.seen_at > SETTLING_SECONDS:
        return transcript.interrupted_at
    return None


def _longest_silence(report: Report, transcript: Transcript | None) -> int:
    if report.state == "working":
        return WORKING_SILENCE_SECONDS
    if transcript and transcript.shows_interrupts:
        return WATCHED_WAITING_SILENCE_SECONDS
    return WAITING_SILENCE_SECONDS


def _read_or_prune(file: str) -> Report | None:
    stored = client_states.read(file)
    if stored and stored["format"] > client_states.FORMAT:
        return None
    with suppress(ValidationError):
        report = Report.model_validate(stored)
        if processes.is_running(report.pid, report.birth):
            if report.state != "ended":
                return report
            if time.time() - report.seen_at < _ENDED_KEPT_SECONDS:
                return None
    descriptor = client_states.lock(os.path.dirname(file))
    try:
        if client_states.read(file) == stored:  # Else the session has just been resumed.
            os.unlink(file)
    finally:
        os.close(descriptor)
    return None


def _signs_of(report: Report) -> Signs:
    if report.state not in ("working", "waiting"):
        return Signs()
    return Signs(client_transcripts.read(report.transcript_path), _command_began_at(report))


def _command_began_at(report: Report) -> float | None:
    import psutil

    latest = time.time() - SETTLING_SECONDS
    if report.seen_at > latest:
        return None
    children = []
    with suppress(psutil.Error):
        children = psutil.Process(report.pid).children()
    beginnings = []
    for child in children:
        with suppress(psutil.Error):
            if child.status() != psutil.STATUS_ZOMBIE and child.name() not in _NO_COMMANDS:
                beginnings.append(_began_at(child.pid) or child.create_time())
    return min((began for began in beginnings if report.seen_at < began < latest), default=None)


def _began_at(pid: int) -> float | None:
    """On Linux, where psutil may be a second off. It gives the end of the clock's tick in which the process began."""
    process = platforms.facts(pid) if platforms.HAS_PROC else None
    if process is None:
        return None
    _, _, ticks = process
    booted_at = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return round(booted_at + (int(ticks) + 1) / os.sysconf("SC_CLK_TCK"), 2)
