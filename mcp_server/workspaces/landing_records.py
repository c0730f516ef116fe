"""The landings' table."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from mcp_server.activities import workers
from mcp_server.base import clock
from mcp_server.base.database import Database, Row
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces
from mcp_server.host.wire import Model
from mcp_server.vcs import objects, refs
from mcp_server.vcs.combining import Strategy
from mcp_server.vcs.run import Where

State = Literal["queued", "checking", "landed", "passed", "failed", "conflict", "blocked"]
UNFINISHED = ("queued", "checking")
_JSON = ("steps", "publishing", "paths")


@dataclass(frozen=True)
class Landing:
    """A row of `landings`, whose columns the migration explains."""

    id: str
    project_id: str
    workspace_id: str
    branch: str
    head: str
    tree: str
    target: str
    strategy: Strategy
    message: str | None
    check_only: bool
    push: bool
    approved_tip: str | None
    state: State
    steps: list[tuple[str, str]]
    onto: str | None
    commit_id: str | None
    publishing: dict[str, Any] | None
    paths: list[str]
    reason: str | None
    verdict: Literal["passed", "failed"] | None
    pushed: bool | None
    created_at: str


def _select(db: Database, where: str, *parameters: object) -> list[Landing]:
    rows = db.all(f"SELECT * FROM landings WHERE {where}", parameters)
    return [_landing(row) for row in rows]


def _landing(row: Row) -> Landing:
    columns = {**row}
    for name in _JSON:
        if columns[name]:
            columns[name] = json.loads(columns[name])
    return Landing(**columns)


def find(db: Database, landing_id: str) -> Landing | None:
    return next(iter(_select(db, "id = ?", landing_id)), None)


def get(db: Database, landing_id: str) -> Landing:
    if landing := find(db, landing_id):
        return landing
    raise MoorageError("NOT_FOUND", f"There is no landing {landing_id[:80]!r}.", "See `moorage status`.")


def insert(db: Database, **columns: Any) -> None:
    db.insert("landings", **columns, state="queued", created_at=clock.now())


def insert_terms(db: Database, landing_id: str, terms_json: str, note: str | None) -> None:
    db.insert("landing_terms", id=landing_id, terms=terms_json, note=note)


def terms(db: Database, landing_id: str) -> dict[str, Any] | None:
    """As `terms.py` stored them."""
    text = db.value("SELECT terms FROM landing_terms WHERE id = ?", (landing_id,))
    if text is None:
        return None
    return dict(json.loads(text))


def set_fork_points(db: Database, landing_id: str, fork_points: Sequence[str]) -> None:
    db.run(
        "UPDATE landing_terms SET fork_points = ? WHERE id = ?", (json.dumps(list(fork_points)), landing_id)
    )


def lower_ends(db: Database, landing: Landing) -> list[str]:
    """The commits under which the landing took nothing: its fork points, and what it was put on top of."""
    stored = db.value("SELECT fork_points FROM landing_terms WHERE id = ?", (landing.id,))
    ends: list[str] = json.loads(stored or "[]")
    if landing.onto:
        ends.append(landing.onto)
    return ends


def asked_settings(db: Database, landing_id: str) -> object:
    """For comparing: equal for two landings that were asked under the same settings."""
    return (terms(db, landing_id) or {}).get("settings")


def change(db: Database, landing_id: str, **columns: Any) -> None:
    encoded = {
        name: json.dumps(value) for name, value in columns.items() if name in _JSON and value is not None
    }
    db.update("landings", landing_id, **columns | encoded)


def unfinished(db: Database, project_id: str, target: str | None = None) -> list[Landing]:
    """Oldest first."""
    where = (
        "project_id = ? AND state IN ('queued', 'checking') AND target = coalesce(?, target) ORDER BY rowid"
    )
    return _select(db, where, project_id, target)


def latest(
    db: Database, column: Literal["workspace_id", "project_id"], value: str, count: int = 50
) -> list[Landing]:
    """Newest first."""
    return _select(db, f"{column} = ? ORDER BY rowid DESC LIMIT ?", value, count)


def landed_from(db: Database, project_id: str, branch: str) -> list[Landing]:
    """The branch's latest landings that landed, newest first."""
    where = "project_id = ? AND branch = ? AND state = 'landed' ORDER BY rowid DESC LIMIT 10"
    return _select(db, where, project_id, branch)


def is_held_by(folder: Where, landing: Landing, tip: str) -> bool:
    """Whether `tip` has what the landing brought. A `git pull --rebase` may have given that other ids."""
    if landing.commit_id is None:
        return False
    if objects.is_ancestor(folder, landing.commit_id, tip):
        return True
    with suppress(MoorageError):  # Git has pruned it, so no branch leads to it.
        repeated = objects.repeated_in(folder, landing.commit_id, tip)
        if landing.commit_id in repeated or landing.head in repeated:
            return True
        return objects.was_rebased_into(folder, landing.commit_id, tip)
    return False


def landed_among(db: Database, project_id: str, commit_ids: list[str]) -> list[Landing]:
    """The landings that landed one of these commits."""
    where = (
        "head IN (SELECT value FROM json_each(?)) AND +project_id = ? AND +state = 'landed' ORDER BY rowid"
    )
    return _select(db, where, json.dumps(commit_ids), project_id)


class LandingView(Model):
    id: str
    state: State
    branch: str
    target: str
    commit: str | None = None
    paths: list[str] | None = None
    reason: str | None = None
    checked: bool
    pushed: bool | None = None
    note: str | None = None
    """What a landing that succeeded did not do, such as run a check."""


def observe(host: Host, landing: Landing) -> LandingView:
    """The landing as it is now. One whose worker has gone is judged by where its target really is."""
    if landing.state in UNFINISHED:
        landing = _ended_if_abandoned(host, landing)
    commit = landing.commit_id if landing.state == "landed" else None
    pushed = None
    if landing.push and landing.pushed is not None:
        pushed = bool(landing.pushed)
    return LandingView(
        id=landing.id,
        state=landing.state,
        branch=landing.branch,
        target=landing.target,
        commit=commit,
        paths=landing.paths[:100] or None,
        reason=landing.reason,
        checked=landing.verdict is not None,
        pushed=pushed,
        note=note_on(host.db, landing),
    )


def _ended_if_abandoned(host: Host, landing: Landing) -> Landing:
    worker = workers.observe(host, landing.id)
    if worker == "alive":
        return landing
    landing = get(host.db, landing.id)  # Its worker may have finished it just before it exited.
    if landing.state not in UNFINISHED:
        return landing
    return replace(landing, **ending_without_worker(host, landing, worker))


def note_on(db: Database, landing: Landing) -> str | None:
    if landing.state not in ("landed", "passed"):
        return None
    sentences = []
    if landing.verdict is None:
        why = "no check ran"
        if landing.commit_id == landing.onto:
            why = f"{landing.target} had all its changes already, and no check ran"
        sentences.append(f"It landed untested: {why}.")
    stored_note = db.value("SELECT note FROM landing_terms WHERE id = ?", (landing.id,))
    if stored_note:
        sentences.append(stored_note)
    return " ".join(sentences) or None


def has_reached_target(host: Host, landing: Landing) -> bool:
    root = workspaces.primary(host.db, landing.project_id).root
    if not landing.publishing:
        return False
    tip = refs.commit_of(root, f"refs/heads/{landing.target}")
    if not tip:
        return False
    return objects.is_ancestor(root, landing.publishing["new"], tip)


def ending_without_worker(host: Host, landing: Landing, worker: str) -> dict[str, Any]:
    if has_reached_target(host, landing):
        return {"state": "landed"}
    how = "stopped" if worker == "stopped" else "interrupted"
    reason = f"It was {how} before it had landed. Land it again."
    return {"state": "failed", "reason": reason}
