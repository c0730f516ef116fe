"""The activity tools."""

import shlex
import time
from typing import Annotated

from pydantic import Field

from mcp_server.activities import control, history, registry, store, waiting
from mcp_server.activities.logs.reading import LogPage
from mcp_server.activities.registry import ActivityId, ReadableActivityId
from mcp_server.activities.starting import environment, launch
from mcp_server.activities.starting.arguments import Launch, Pattern, StartArguments, TailLines
from mcp_server.activities.waiting import Observed, Waited
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible, operation
from mcp_server.host.records import workspaces
from mcp_server.host.wire import Arguments, WaitSeconds, at_most

START_ANSWERS_WITHIN = 48
"""Clients give up on a call at 60 s, and the activity's id would be lost with it."""


class One(Arguments):
    activity_id: ActivityId


class OneToRead(Arguments):
    activity_id: ReadableActivityId


def _present(call: Call, _: Arguments, result: Observed) -> Observed:
    return Observed(activity=registry.get(call.host, result.activity.id))


def _after_start(call: Call, args: StartArguments, result: Waited) -> Waited:
    waited = _wait_after_start(call, args, result)
    activity = waited.activity
    workspace = workspaces.get(call.db, activity.workspace_id)
    notes = []
    if activity.note:
        notes.append(activity.note)
    if activity.environment_id == "local":
        variables = {**call.caller.environment, **args.env}
        problem = environment.foreign_code_problem(call.host, workspace, args.command, variables)
        if problem:
            notes.append(problem)
    activity.note = " ".join(notes) or None
    return waited


def _wait_after_start(call: Call, args: StartArguments, result: Waited) -> Waited:
    if not args.wait_seconds:
        return Waited(activity=registry.get(call.host, result.activity.id))
    seconds = args.wait_seconds
    if call.caller.kind != "agent":  # A hosted agent never gives up on a call.
        seconds = min(seconds, START_ANSWERS_WITHIN - (time.monotonic() - call.arrived))
    has_probe = store.get(call.db, result.activity.id).has_probe
    until: waiting.Until = "ready" if has_probe else "command"
    return waiting.wait(call, result.activity.id, until, seconds, tail_lines=args.tail_lines)


@operation(
    "activity.start",
    reaches_out=True,
    effect="resumable",
    destructive=True,
    binding="acts",
    then=_after_start,
)
def start(call: Call, args: StartArguments) -> Waited:
    """Run a server, watcher, build or test suite as a managed process that outlives this conversation.
    Pass your own absolute folder as cwd: parallel agents share this connection. With waitSeconds (up to 48
    here; then use activity.wait) the result has its readiness or exit code, and the log's tail.
    JUnit files in $MOORAGE_JUNIT/ give `tests`."""
    if call.stage:  # An earlier attempt at this call was cut short.
        earlier = launch.started(call.host, call.noted["activityId"])
        if earlier:
            return Waited(activity=earlier)
    workspace, cwd = launch.resolve_place(call, args.workspace_id, args.cwd)
    if not call.stage:
        call.note("starting", activityId=new_id("act"))
    details = args.model_dump(
        by_alias=False, exclude={"workspace_id", "cwd", "wait_seconds", "tail_lines", "args"}
    )
    if args.args is not None:
        argv = (args.command, *args.args)
        details |= {"argv": argv, "command": shlex.join(argv)}
    plan = Launch(id=call.noted["activityId"], workspace=workspace, cwd=cwd, **details)
    return Waited(activity=launch.start(call, plan))


@operation("activity.list", effect="read", risk_of=history.risk_of_listing)
def list_activities(call: Call, args: history.ListArguments) -> history.Listed:
    """Live activities, then past runs, newest first, each with its commit. scope: "project" adds other sessions'.
    pattern counts each log's matching lines. To learn what failed and since which commit, pass name, compact: true,
    a pattern such as ^FAILED, and onlyChanges: true, which keeps each run whose result or count differs from the one
    before (previousHead). test (an id or part): its history."""
    return history.list_page(call, args)


@operation("activity.status", effect="read", always_full=True)
def status(call: Call, args: OneToRead) -> Observed:
    """One activity's state, readiness, ports and exit, as observed now."""
    return Observed(activity=registry.get(call.host, args.activity_id))


class WaitArguments(OneToRead):
    until: waiting.Until = Field("exit", description="Default exit. command: ignore daemons that it leaves.")
    tail_lines: TailLines | None = Field(default=None, description="Log lines to return.")
    pattern: Pattern | None = Field(None, description="Also return when a log line matches this regex.")
    cursor: int = Field(0, ge=0, description="Match only after this nextCursor. Default 0.")
    wait_seconds: WaitSeconds = Field(30, description="Default 30.")


@operation("activity.wait", effect="read")
def wait(call: Call, args: WaitArguments) -> Waited:
    """Wait for an activity to end, become ready or print a line, instead of sleeping or polling."""
    if args.until == "ready" and not args.pattern and not store.get(call.db, args.activity_id).has_probe:
        raise MoorageError(
            "INVALID_STATE", "The activity has no readiness probe.", "Wait for a pattern, or for its exit."
        )
    return waiting.wait(
        call,
        args.activity_id,
        args.until,
        args.wait_seconds,
        pattern=args.pattern,
        cursor=args.cursor,
        tail_lines=args.tail_lines,
    )


class ReadArguments(OneToRead):
    cursor: int = Field(0, ge=0, description="A byte offset: the last nextCursor. Default 0.")
    max_bytes: int = Field(16_000, ge=1, description="Default 16000.")
    tail_lines: Annotated[int, Field(ge=1, le=1_000_000)] | None = Field(
        None, description="Only the last lines."
    )
    pattern: Pattern | None = Field(None, description="Only lines that match this regex.")
    context: int = Field(0, ge=0, le=200, description="Lines around each match.")


@operation("activity.readLogs", effect="read")
def read_logs(call: Call, args: ReadArguments) -> LogPage:
    """Read an activity's output as clean text. eof: it has ended and all is read. skippedBytes: lost to the cap."""
    log = registry.log(call.host, args.activity_id)
    if args.pattern is not None:
        return log.search(args.pattern, args.cursor, args.max_bytes, args.tail_lines, args.context)
    if args.tail_lines:
        return log.tail(args.tail_lines, args.max_bytes, args.cursor)
    return log.page(args.cursor, args.max_bytes)


class WriteArguments(One):
    text: Annotated[str, at_most(64 * 1024)] = Field(
        "", description="End a line with \\n. Ctrl-C is \\u0003."
    )
    close: bool = Field(False, description="Then send end of input.")


@operation(
    "activity.write", reaches_out=True, effect="once", destructive=True, unrecorded=("text",), then=_present
)
def write(call: Call, args: WriteArguments) -> Observed:
    """Send input to a shell activity, or to one started with stdin."""
    control.write(call.host, args.activity_id, args.text.encode(), close=args.close)
    return Observed(activity=registry.get(call.host, args.activity_id))


class StopArguments(One):
    grace_seconds: WaitSeconds = Field(5, description="Between TERM and KILL. Default 5.")
    wait_seconds: WaitSeconds = Field(0, description="Wait for the end. Default 0.")


def _after_stop(call: Call, args: StopArguments, _: Observed) -> Observed:
    call.wait(
        lambda: registry.get(call.host, args.activity_id).state != "stopping", args.wait_seconds, "Stopping"
    )
    return Observed(activity=registry.get(call.host, args.activity_id))


@operation("activity.stop", idempotent=True, effect="urgent", destructive=True, then=_after_stop)
def stop(call: Call, args: StopArguments) -> Observed:
    """Stop an activity's whole process tree. It is `stopping` until every process has gone."""
    return Observed(activity=control.stop(call.host, args.activity_id, args.grace_seconds))


class ShareArguments(One):
    session_id: Annotated[str, Visible(Call.find_session)]


@operation("activity.share", effect="transaction", risk="person")
def share(call: Call, args: ShareArguments) -> Observed:
    """Let another session of the same project read and stop an activity."""
    if store.get(call.db, args.activity_id).project_id != call.find_session(args.session_id).project_id:
        raise MoorageError(
            "INVALID_ARGUMENT", "That session is in another project.", "Name one of the same project."
        )
    store.share(call.db, args.activity_id, args.session_id)
    return Observed(activity=registry.get(call.host, args.activity_id))


@operation("activity.settle", effect="resumable", risk="person")
def settle(call: Call, args: One) -> Observed:
    """Declare over an activity whose end the host cannot verify. No process is touched."""
    return Observed(activity=control.settle(call.host, args.activity_id))
