"""An activity as callers see it, and the `[activities]` table of config.toml."""

from typing import Literal

from pydantic import Field

from mcp_server.base.config import Settings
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
    reason: str
    observed_at: str


class CommandExit(Model):
    """How the command itself ended, whatever it left running."""

    code: int | None = None
    signal: str | None = None
    after_stop: bool | None = None
    """A stop or a timeout came first, so even a code of 0 is no success."""
    observed_at: str


class Source(Model):
    """What was checked out when the activity began. `dirty` is left out if git could not tell in time."""

    head: str
    branch: str | None = None
    dirty: bool | None = None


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


class Activity(Model):
    id: str
    kind: Kind
    name: str
    command: str
    state: State
    readiness: Readiness
    tracking_coverage: Coverage
    owner_session_id: str
    worker_session_id: str | None = None
    task_id: str | None = None
    workspace_id: str
    environment_id: str
    cwd: str
    run_id: str
    binding_revision: int
    parent_activity_id: str | None = None
    pid: int | None = None
    ports: list[int]
    exit: Exit | None = None
    command_exit: CommandExit | None = None
    succeeded: bool | None = None
    crashed: bool | None = None
    """Its command has failed by itself, while something that it started keeps it `running`."""
    source: Source | None = None
    tests: Tests | Counts | None = None
    """From the JUnit files that it wrote to $MOORAGE_JUNIT. A list gives only the counts."""
    takes_input: bool | None = None
    note: str | None = None
    started_at: str
    observed_at: str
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
