"""Projects, and their SQL."""

import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from mcp_server.base import clock
from mcp_server.base.database import Database, Row
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.records import sessions, workspaces
from mcp_server.host.records.availability import Availability
from mcp_server.host.wire import Key, Model, excerpt
from mcp_server.planning.fields import EDITABLE, Labels, Text, Title, columns

Stage = Literal["planning", "in_progress", "paused", "completed", "cancelled"]
Lifecycle = Literal["active", "trashed"]


@dataclass(frozen=True)
class Plan:
    id: str
    home_id: str | None
    """The host project whose workspaces and sessions it uses. None until it has a folder."""
    folder: str
    """Its place inside those workspaces. Empty, unless it is a package of a monorepo."""
    origin_id: str | None
    """The project from whose session it was made."""
    description: str
    described_by: Literal["model", "rules"] | None
    stack: list[str]
    stage: Stage
    lifecycle: Lifecycle
    name: str
    created_at: str
    planned: bool
    """False for a folder that a session was opened in, and that planning has stored nothing about."""
    purged: bool


class Completion(Model):
    total: int
    """Done, open and blocked together. Cancelled and deleted tasks are not part of it."""
    done: int
    open: int
    blocked: int
    cancelled: int
    percent: int


class Project(Model):
    id: str
    name: Annotated[Title, EDITABLE]
    description: Annotated[Text, EDITABLE]
    stack: Annotated[Labels, EDITABLE, Field(description="Languages and frameworks.")]
    stage: Annotated[Stage, EDITABLE, Field(description="How far along the project is.")]
    lifecycle: Lifecycle
    described_by: Literal["model", "rules"] | None = None
    path: str | None = None
    availability: Availability | None = None
    host_project_id: str | None = None
    """The `projectId` of the sessions that work in its folder."""
    completion: Completion
    created_at: str


Filter = tuple[str, dict[str, Any]]
"""A condition on `project_plans`, and its named parameters."""


def _plan(row: Row) -> Plan:
    # The host names a project after its folder, whose name may be blank or too long for one.
    name = excerpt(row["name"].strip()) or row["id"]
    return Plan(**{**row, "name": name, "stack": json.loads(row["stack"])})


def _one(db: Database, condition: str, *parameters: str) -> Plan | None:
    row = db.one(f"SELECT * FROM project_plans WHERE {condition}", parameters)
    return _plan(row) if row else None


def at(db: Database, home_id: str, folder: str = "") -> Plan | None:
    """The project that has this place in a host project's folder."""
    return _one(db, "home_id = ? AND folder = ?", home_id, folder)


def get(db: Database, project_id: str) -> Plan:
    """By its own id, or by that of the host project whose folder it has."""
    plan = _one(db, "id = ?", project_id) or at(db, project_id)
    if plan is None:
        raise not_found(project_id)
    return plan


def not_found(project_id: str) -> MoorageError:
    return MoorageError(
        "NOT_FOUND",
        f"There is no project {project_id[:80]!r}.",
        advice("See {} for the ids.", NextStep("project.list")),
    )


def matches(db: Database, project_id: str, among: Filter) -> bool:
    condition, parameters = among
    sql = f"SELECT 1 FROM project_plans WHERE id = :id AND {condition}"
    return bool(db.value(sql, {**parameters, "id": project_id}))


def listed(
    db: Database, among: Filter, lifecycle: Lifecycle, after: Key | None, count: int
) -> list[tuple[Key, Plan]]:
    """By name, each with its key."""
    condition, parameters = among
    last_name, last_id = after or ("", "")
    rows = db.all(
        f"SELECT * FROM project_plans WHERE lifecycle = :lifecycle AND NOT purged AND {condition}"
        " AND (name COLLATE NOCASE, id) > (:last_name, :last_id) ORDER BY name COLLATE NOCASE, id LIMIT :count",
        {**parameters, "lifecycle": lifecycle, "count": count, "last_name": last_name, "last_id": last_id},
    )
    return [((row["name"], row["id"]), _plan(row)) for row in rows]


def add(db: Database, project_id: str, origin_id: str | None) -> Plan:
    """Begin the plan of a host project that has no folder."""
    db.insert("plans", id=project_id, origin_id=origin_id)
    return get(db, project_id)


def change(db: Database, plan: Plan, **values: Any) -> Plan:
    if not plan.planned:
        db.insert("plans", id=plan.id, home_id=plan.home_id)
    name = values.pop("name", None)  # The host keeps it.
    if name:
        workspaces.rename_project(db, plan.id, name)
    if "description" in values:
        values.setdefault("described_by", None)
    if values:
        db.update("plans", plan.id, **columns(values))
    return get(db, plan.id)


def absorb(db: Database, plan: Plan, other: Plan) -> None:
    """Hand everything of `other` to `plan`, which is about to take its folder."""
    for table in ("tasks", "ideas", "executions"):
        db.run(f"UPDATE {table} SET project_id = ? WHERE project_id = ?", (plan.id, other.id))
    db.run("UPDATE plans SET origin_id = ? WHERE origin_id = ?", (plan.id, other.id))
    db.run("UPDATE ideas SET promoted_to = ? WHERE promoted_to = ?", (plan.id, other.id))
    db.run("DELETE FROM plans WHERE id = ?", (other.id,))


def move_packages(db: Database, old_home_id: str, home_id: str) -> None:
    sql = "UPDATE OR IGNORE plans SET home_id = ? WHERE home_id = ? AND folder != ''"
    db.run(sql, (home_id, old_home_id))


def purge(db: Database, plan: Plan) -> int:
    """Delete planning's rows, and return how many tasks went. The host's history stays."""
    for task in db.all("SELECT id FROM tasks WHERE project_id = ?", (plan.id,)):
        sessions.leave_task(db, task["id"])
    db.run("DELETE FROM executions WHERE project_id = ?", (plan.id,))
    tasks = db.run("DELETE FROM tasks WHERE project_id = ?", (plan.id,))
    # An idea is not part of the project that it happened to be noted in.
    db.run("UPDATE ideas SET project_id = NULL WHERE project_id = ?", (plan.id,))
    db.run("DELETE FROM plans WHERE id = ?", (plan.id,))
    workspaces.delete_project_if_placeless(db, plan.id)
    host_ids = {plan.id}
    if plan.home_id and not plan.folder:
        host_ids.add(plan.home_id)
    for host_id in host_ids:
        db.run("INSERT OR REPLACE INTO purged_projects VALUES (?, ?)", (host_id, clock.now()))
    return tasks


def completion(db: Database, project_id: str) -> Completion:
    sql = "SELECT status, count(*) FROM tasks WHERE project_id = ? AND NOT deleted GROUP BY status"
    counts: dict[str, int] = {row[0]: row[1] for row in db.all(sql, (project_id,))}
    done = counts.get("done", 0)
    blocked = counts.get("blocked", 0)
    cancelled = counts.get("cancelled", 0)
    total = sum(counts.values()) - cancelled
    percent = done * 100 // total if total else 0
    return Completion(
        total=total,
        done=done,
        open=total - done - blocked,
        blocked=blocked,
        cancelled=cancelled,
        percent=percent,
    )
