"""The record of a task's run: its way to the target under `do`. `doing/stages.py` says how it goes on."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from mcp_server.agents.conversation.records import RunnerName
from mcp_server.base.database import Database, Row
from mcp_server.planning.tasks.models import Stage

ACTIVE: tuple[Stage, ...] = (
    "preparing",
    "working",
    "paused",
    "committing",
    "syncing",
    "checking",
    "cleaning",
)
"""A worker has something to do."""
MOST_TASKS = 500
"""In one call."""
RESTING: tuple[Stage, ...] = ("asking", "held", "pull-request", "blocked")
"""Nothing happens until somebody else acts."""
ENDED: tuple[Stage, ...] = ("done", "released")

WORKTREE_STAYS = "Its worktree stays:"
"""In the reason of a task that is done."""


@dataclass(frozen=True)
class Options:
    """What its starter asked for."""

    target: str
    runner: RunnerName
    model: str | None
    parallel: int
    retries: int
    token_budget: int
    pr: bool


@dataclass(frozen=True)
class Progress:
    stage: Stage = "waiting"
    step: int = 0
    """Goes up with every event. It makes the ids under which a call is repeated after a kill."""
    reason: str | None = None
    halted_at: Stage | None = None
    """The stage that it was in when it was blocked, paused or released."""
    is_resumed: bool = False
    """Nothing has happened since it was resumed, so a stopped agent or landing is the earlier worker's."""
    branch: str | None = None
    base: str | None = None
    """The branch that its worktree is cut from: the target, or a dependency's that is in a pull request."""
    workspace_id: str | None = None
    made_by_setup: dict[str, str] = field(default_factory=dict)
    """The files that the set-up left uncommitted, each with the id of its content."""
    stale_submodules: dict[str, str] = field(default_factory=dict)
    """The submodules that a sync has bumped, each with the commit at which it has left the checkout."""
    agent_id: str | None = None
    agent_activity_id: str | None = None
    """The last of its agent's workers that the run knows of. A later one was started by a person's message."""
    agent_says: str | None = None
    """The beginning of its last words."""
    message: str | None = None
    """What its agent is to be told next."""
    attempts: int = 0
    """How often the work has been put in its agent's hands."""
    retries_spent: int = 0
    pauses: int = 0
    """For a provider's outage, in a row."""
    tokens: int = 0
    """As last seen."""
    earlier_agents_tokens: int = 0
    head: str | None = None
    """The commit to be checked."""
    failed_head: str | None = None
    unchecked_head: str | None = None
    """A commit that reached the target while its agent had it, so that no person is known to have merged it."""
    conflicts: list[str] = field(default_factory=list)
    """A digest of each conflict that its agent has been given."""
    left_out: list[str] = field(default_factory=list)
    """What its agent made that was not committed."""
    is_landing_due: bool = False
    """No landing has been asked for since `head` was set."""
    landing_id: str | None = None
    """The latest that it knows of."""
    is_landing_own: bool = True
    """False if somebody else asked for that landing."""
    outcome: str | None = None
    """How it reached the target."""


@dataclass(frozen=True)
class Run:
    """A row of `task_runs`, whose columns the migration explains."""

    id: str
    home_id: str
    session_id: str
    worker_id: str
    is_parked: bool
    task_version: int
    options: Options
    progress: Progress

    @property
    def stage(self) -> Stage:
        return self.progress.stage


def _run(row: Row) -> Run:
    columns = {name: row[name] for name in ("id", "home_id", "session_id", "worker_id", "task_version")}
    return Run(
        **columns,
        is_parked=bool(row["is_parked"]),
        options=Options(**json.loads(row["options"])),
        progress=Progress(**json.loads(row["progress"])),
    )


def _select(db: Database, where: str, *parameters: Any) -> list[Run]:
    """Pressing tasks first."""
    sql = f"SELECT task_runs.* FROM task_runs JOIN tasks USING (id) WHERE {where} ORDER BY priority, tasks.rowid"
    return [_run(row) for row in db.all(sql, parameters)]


def find(db: Database, task_id: str) -> Run | None:
    return next(iter(_select(db, "id = ?", task_id)), None)


def of_worker(db: Database, worker_id: str) -> list[Run]:
    return _select(db, "worker_id = ?", worker_id)


def of_worktree(db: Database, workspace_id: str) -> Run | None:
    """The run that made this worktree, also one that has ended."""
    return next(iter(_select(db, "json_extract(progress, '$.workspace_id') = ?", workspace_id)), None)


def unended(db: Database, home_id: str | None = None) -> list[Run]:
    where = "stage NOT IN ('done', 'released') AND task_runs.home_id = coalesce(?, task_runs.home_id)"
    return _select(db, where, home_id)


def latest_done(db: Database, count: int) -> list[Run]:
    """Those whose tasks changed last, newest first."""
    sql = "SELECT task_runs.* FROM task_runs JOIN tasks USING (id) WHERE stage = 'done' ORDER BY tasks.updated_at DESC"
    return [_run(row) for row in db.all(f"{sql} LIMIT ?", (count,))]


def done_with_worktree(db: Database, home_id: str) -> list[Run]:
    """Those that are done, and whose worktree could not be removed and is still on record."""
    where = (
        "stage = 'done' AND task_runs.home_id = ? AND instr(json_extract(progress, '$.reason'), ?) AND"
        " json_extract(progress, '$.workspace_id') IN (SELECT id FROM workspaces WHERE state IN ('active', 'removing'))"
    )
    return _select(db, where, home_id, WORKTREE_STAYS)


def put(db: Database, run: Run) -> None:
    db.run("DELETE FROM task_runs WHERE id = ?", (run.id,))
    columns = {
        **asdict(run),
        "options": json.dumps(asdict(run.options)),
        "progress": json.dumps(asdict(run.progress)),
    }
    db.insert("task_runs", **columns, stage=run.stage)


def set_parked(db: Database, worker_id: str, is_parked: bool) -> None:
    db.run("UPDATE task_runs SET is_parked = ? WHERE worker_id = ?", (is_parked, worker_id))
