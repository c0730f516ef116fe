"""The landings' tables, and each landing as it is now."""

import json
import sqlite3
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from mcp_server.activities import workers
from mcp_server.base import clock
from mcp_server.base.database import Database, Row
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import approvals, workspaces
from mcp_server.vcs import objects, refs
from mcp_server.vcs.combining import Strategy
from mcp_server.vcs.run import Where
from mcp_server.workspaces.pull_request_records import PullRequest
from mcp_server.workspaces.verdict import Verdict

State = Literal["queued", "checking", "held", "landed", "passed", "failed", "conflict", "blocked"]
UNFINISHED = ("queued", "checking")
_JSON = ("steps", "publishing", "paths", "evidence", "asked_facts", "approved_facts", "route", "pull_request")
_OF_THE_VERDICT = (
    *("worker_id", "session_id", "is_aside", "needs_person", "accepts_concerns"),
    *("evidence", "request_id", "asked_facts", "approved_facts"),
)


@dataclass(frozen=True)
class Landing:
    """A row of `landings` with its rows of the tables that share its id, whose columns the migrations explain."""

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
    """Each with the id of its activity, or with "" if it is only a line for the log."""
    onto: str | None
    commit_id: str | None
    publishing: dict[str, Any] | None
    paths: list[str]
    reason: str | None
    verdict: Literal["passed", "failed"] | None
    pushed: bool | None
    created_at: str
    worker_id: str
    session_id: str | None
    is_aside: bool | None
    needs_person: bool | None
    accepts_concerns: bool | None
    evidence: dict[str, Any] | None
    request_id: str | None
    asked_facts: list[str] | None
    approved_facts: list[str] | None
    route: dict[str, Any] | None
    """Only a landing by pull request has one."""
    pull_request: dict[str, Any] | None

    @property
    def goal(self) -> State:
        """The state that it has once it has done all that was asked."""
        return "passed" if self.check_only else "landed"


def _select(db: Database, where: str, *parameters: object) -> list[Landing]:
    tables = "landings LEFT JOIN landing_verdicts USING (id) LEFT JOIN landing_pull_requests USING (id)"
    rows = db.all(f"SELECT * FROM {tables} WHERE {where}", parameters)
    return [_landing(row) for row in rows]


def _landing(row: Row) -> Landing:
    columns = {**row, "worker_id": row["worker_id"] or row["id"]}  # Up to 0.2.0, a landing had one worker.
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


def of_worker(db: Database, activity_id: str) -> Landing | None:
    """The landing that this activity works on, or was the first to work on."""
    return find(db, activity_id) or next(iter(_select(db, "worker_id = ?", activity_id)), None)


def insert(db: Database, **columns: Any) -> None:
    of_verdict = {name: columns.pop(name) for name in _OF_THE_VERDICT if name in columns}
    db.insert("landings", **columns, state="queued", created_at=clock.now())
    db.insert("landing_verdicts", id=columns["id"], worker_id=columns["id"], **of_verdict)


def insert_route(db: Database, landing_id: str, route_json: str) -> None:
    db.insert("landing_pull_requests", id=landing_id, route=route_json)


def end_in_pull_request(db: Database, landing_id: str, opened: PullRequest) -> None:
    with db.transaction():
        db.update("landing_pull_requests", landing_id, pull_request=opened.model_dump_json(by_alias=True))
        change(db, landing_id, state="passed")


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


def change(db: Database, landing_id: str, **columns: Any) -> None:
    encoded = {
        name: json.dumps(value) for name, value in columns.items() if name in _JSON and value is not None
    }
    columns |= encoded
    of_verdict = {name: columns.pop(name) for name in _OF_THE_VERDICT if name in columns}
    with db.transaction():
        if columns:
            db.update("landings", landing_id, **columns)
        if of_verdict:
            db.update("landing_verdicts", landing_id, **of_verdict)


def unfinished(db: Database, project_id: str, target: str | None = None) -> list[Landing]:
    """Oldest first."""
    where = "project_id = ? AND state IN ('queued', 'checking') AND target = coalesce(?, target)"
    return _select(db, f"{where} ORDER BY landings.rowid", project_id, target)


def held(db: Database, project_id: str) -> list[Landing]:
    """Those that were last recorded as held. Their requests may have been answered since."""
    return _select(db, "project_id = ? AND state = 'held' ORDER BY landings.rowid", project_id)


def that_made(db: Database, project_id: str, commit_ids: Collection[str]) -> list[Landing]:
    """The landings that put one of these commits on their target, oldest first."""
    where = "project_id = ? AND state = 'landed' AND commit_id IN (SELECT value FROM json_each(?))"
    return _select(db, f"{where} ORDER BY landings.rowid", project_id, json.dumps(list(commit_ids)))


def latest(
    db: Database, column: Literal["workspace_id", "project_id"], value: str, count: int = 50
) -> list[Landing]:
    """Newest first."""
    return _select(db, f"{column} = ? ORDER BY landings.rowid DESC LIMIT ?", value, count)


def of_candidate(db: Database, project_id: str, commit: str, moment: str) -> Landing | None:
    """The latest landing before that moment whose branch made this commit, as its own or on top of the target."""
    is_made = "commit_id = ? OR head = ? OR head IN (SELECT head FROM candidates WHERE commit_id = ?)"
    where = f"project_id = ? AND created_at <= ? AND ({is_made}) ORDER BY landings.rowid DESC LIMIT 1"
    return next(iter(_select(db, where, project_id, moment, commit, commit, commit)), None)


def landed_from(db: Database, project_id: str, branch: str) -> list[Landing]:
    """The branch's latest landings that landed, newest first."""
    where = "project_id = ? AND branch = ? AND state = 'landed' ORDER BY landings.rowid DESC LIMIT 10"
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
    where = "head IN (SELECT value FROM json_each(?)) AND +project_id = ? AND +state = 'landed' ORDER BY landings.rowid"
    return _select(db, where, json.dumps(commit_ids), project_id)


class LandingView(Verdict):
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
    request_id: str | None = None
    """While it is held."""
    pull_request: PullRequest | None = None


def observe(host: Host, landing: Landing) -> LandingView:
    """The landing as it is now. One whose worker has gone is judged by where its target really is."""
    if landing.state in UNFINISHED:
        landing = ended_if_abandoned(host, landing)
    if landing.state == "held":
        landing = _with_its_answer(host, landing)
    commit = landing.commit_id if landing.state == "landed" else None
    pushed = None
    if landing.push and landing.pushed is not None:
        pushed = bool(landing.pushed)
    return LandingView(
        **dict(Verdict.model_validate(landing.evidence or {})),
        request_id=landing.request_id if landing.state == "held" else None,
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
        pull_request=PullRequest.model_validate(landing.pull_request) if landing.pull_request else None,
    )


def ended_if_abandoned(host: Host, landing: Landing) -> Landing:
    worker = workers.observe(host, landing.worker_id)
    if worker == "alive":
        return landing
    reread = get(host.db, landing.id)  # Its worker may have finished it just before it exited.
    if reread.state not in UNFINISHED or reread.worker_id != landing.worker_id:
        return reread
    return replace(reread, **_ending_without_worker(host, reread, worker))


def _with_its_answer(host: Host, landing: Landing) -> Landing:
    request = approvals.get(host.db, landing.request_id or "")
    if request.state == "approved":
        return replace(landing, state="queued")
    if request.state == "denied":
        ending = f": {request.choice}" if request.choice else "."
        return replace(landing, state="blocked", reason=f"A person declined to land it{ending}")
    if request.state == "pending" and host.is_still_possible(request):
        then = "is then pushed, and gets its pull request," if landing.route else "then lands"
        reason = (
            f"It waits for a person, who can answer with `moorage approve {request.id}`. "
            f"It {then} with no further call."
        )
        return replace(landing, reason=reason)
    with suppress(sqlite3.OperationalError):  # A full disk.
        approvals.lapse(host.db, request.id)
    reason = "Its request lapsed: the branch or its target has changed, or it was asked to land anew. Land it again."
    return replace(landing, state="blocked", reason=reason)


def adds_nothing(landing: Landing) -> bool:
    """Whether the landing's result is the very commit that its target was at."""
    return landing.commit_id is not None and landing.commit_id == landing.onto


def note_on(db: Database, landing: Landing) -> str | None:
    sentences = []
    flakes = (landing.evidence or {}).get("flakes")
    if flakes:
        sentences.append(
            f"The check ran a second time, since only flaky tests had failed: {', '.join(flakes)}."
        )
    if landing.state not in ("landed", "passed"):
        return " ".join(sentences) or None
    last_of_batch = (landing.evidence or {}).get("checkedUnder")
    if last_of_batch:
        sentences.append(f"It was checked in a batch that ends with {last_of_batch}, and not by itself.")
    if landing.verdict is None and landing.route:
        sentences.append("It is untested: the project has no check.")
    elif landing.verdict is None and adds_nothing(landing):
        sentences.append(f"{landing.target} had all its changes already, so no check ran.")
    elif landing.verdict is None:
        sentences.append("It landed untested: no check ran.")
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


def _ending_without_worker(host: Host, landing: Landing, worker: str) -> dict[str, Any]:
    if has_reached_target(host, landing):
        return {"state": "landed"}
    how = "stopped" if worker == "stopped" else "interrupted"
    reason = f"It was {how} before it had landed. Land it again."
    if landing.route:
        reason = f"It was {how}, and may have been pushed. Ask for its pull request again."
    return {"state": "failed", "reason": reason}
