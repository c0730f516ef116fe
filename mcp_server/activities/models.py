"""An activity as callers see it, and the `[activities]` table of config.toml."""

from typing import Annotated, Literal

from pydantic import Field

from mcp_server.base.config import Settings
from mcp_server.host.brief_results import BOOKKEEPING, Abbreviated, LeftOut, Reader, Usually
from mcp_server.host.wire import Model

Kind = Literal["process", "shell", "agent", "loop", "workflow", "landing", "task"]
State = Literal["starting", "running", "stopping", "exited", "failed", "stopped", "unknown"]
Readiness = Literal["not-applicable", "pending", "ready", "failed", "unknown"]
Coverage = Literal["owned-tree", "process-group", "container", "unknown"]

FINAL_STATES = ("exited", "failed", "stopped")
HELD_EXIT_CODE = 3
"""That of a landing's worker or of `do`'s, when only a person is awaited."""


class Exit(Model):
    code: int | None = None
    signal: str | None = None
    reason: Annotated[str, Usually("exit")]
    observed_at: Annotated[str, BOOKKEEPING]


class CommandExit(Model):
    """How the command itself ended, whatever it left running."""

    code: int | None = None
    signal: str | None = None
    after_stop: bool | None = None
    """A stop or a timeout came first, so even a code of 0 is no success."""
    observed_at: Annotated[str, BOOKKEEPING]


class Source(Model):
    """What was checked out when the activity began. `dirty` is left out if git could not tell in time."""

    head: Annotated[str, Abbreviated()]
    branch: Annotated[str | None, BOOKKEEPING] = None
    dirty: Annotated[bool | None, Usually(False)] = None


class FailedTest(Model):
    id: str
    message: str


class Counts(Model):
    passed: int
    failed: int
    skipped: int


class Tests(Counts):
    """What a report said."""

    failures: list[FailedTest]
    """The first of them."""


def _is_in_bound_workspace(activity: "Activity", reader: Reader) -> bool:
    return activity.workspace_id == reader.workspace_id


def _runs_at_its_root(activity: "Activity", reader: Reader) -> bool:
    return activity.cwd == reader.root_of(activity.workspace_id)


def _ended_as_its_command(activity: "Activity", _: Reader) -> bool:
    whole = activity.exit
    command = activity.command_exit
    if whole is None or command is None:
        return False
    return whole.code == command.code and whole.signal == command.signal


class Activity(Model):
    id: str
    kind: Annotated[Kind, Usually("process")]
    name: str
    command: Annotated[str, BOOKKEEPING]
    state: State
    readiness: Annotated[Readiness, Usually("not-applicable")]
    tracking_coverage: Annotated[Coverage, Usually("owned-tree")]
    owner_session_id: Annotated[str, BOOKKEEPING]
    worker_session_id: Annotated[str | None, LeftOut(lambda activity, _: activity.kind == "landing")] = None
    task_id: str | None = None
    workspace_id: Annotated[str, LeftOut(_is_in_bound_workspace)]
    environment_id: Annotated[str, Usually("local")]
    cwd: Annotated[str, LeftOut(_runs_at_its_root)]
    run_id: Annotated[str, BOOKKEEPING]
    binding_revision: Annotated[int, BOOKKEEPING]
    parent_activity_id: Annotated[str | None, BOOKKEEPING] = None
    pid: Annotated[int | None, BOOKKEEPING] = None
    ports: Annotated[list[int], Usually([])]
    exit: Exit | None = None
    command_exit: Annotated[CommandExit | None, LeftOut(_ended_as_its_command)] = None
    succeeded: bool | None = None
    crashed: bool | None = None
    """Its command has failed by itself, while something that it started keeps it `running`."""
    source: Annotated[Source | None, BOOKKEEPING] = None
    tests: Tests | Counts | None = None
    """From the JUnit files that it wrote to $MOORAGE_JUNIT. A list gives only the counts."""
    takes_input: Annotated[bool | None, BOOKKEEPING] = None
    note: str | None = None
    started_at: Annotated[str, BOOKKEEPING]
    observed_at: Annotated[str, BOOKKEEPING]
    log_uri: str

    @property
    def is_live(self) -> bool:
        """Not known to have ended. That includes `unknown`."""
        return self.state not in FINAL_STATES


MIB = 1024 * 1024
SMALLEST_LOG = 1024


class ActivitySettings(Settings):
    max_log_bytes: int = Field(64 * MIB, ge=SMALLEST_LOG)
    total_log_bytes: int = Field(1024 * MIB, ge=0)
    """The cap on the logs of all finished activities together."""
    pass_env: tuple[str, ...] = ()
    """Model keys and client variables that commands may inherit after all."""
    tracking: Literal["owned-tree", "process-group"] = "owned-tree"
    """Where the system cannot own a tree, it is `process-group` whatever this says."""
