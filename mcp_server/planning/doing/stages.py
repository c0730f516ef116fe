"""The stages of a task's run, as pure functions: what follows an event, and where a run goes on when it is resumed.

    waiting       for the tasks that it depends on, or for its turn
    preparing     its worktree is made and set up
    working       its agent is told something, and works
    asking        its agent waits for a person to approve a call
    paused        its agent's provider is down or out of quota
    committing    the host commits what the agent left, and looks for secrets and conflict markers
    syncing       the worktree takes its target in
    checking      a landing checks it, and lands it if it may
    held          it has passed, and waits for a person
    pull-request  it has passed, and waits on the forge
    cleaning      it has landed, and its worktree is removed
    done
    blocked       only a person can help, and the reason says how
    released      somebody else has moved or deleted the task

A *retry* is spent when work goes back to the agent through its own fault. A fresh conflict, a person's comment and a
provider's outage spend none.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from mcp_server.planning.tasks.models import Stage, Status
from mcp_server.planning.tasks.run_records import RESTING, Progress

Kind = Literal[
    "started",
    "noted",
    "prepared",
    "finished",
    "asked",
    "answered",
    "cut-short",
    "outage",
    "ready-to-check",
    "behind",
    "synced-for-agent",
    "conflict",
    "rejected",
    "failed",
    "changed",
    "commented",
    "landing-began",
    "held",
    "proposed",
    "landed",
    "cleaned",
    "blocked",
    "released",
]


@dataclass(frozen=True)
class Event:
    kind: Kind
    reason: str | None = None
    """For a person."""
    message: str | None = None
    """For the agent."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """New values for fields of `Progress`."""


_WHEN_RESTING: dict[Kind, Stage] = {"commented": "working", "landing-began": "checking", "landed": "cleaning"}

NEXT: dict[Stage, dict[Kind, Stage]] = {
    "waiting": {"started": "preparing", "outage": "paused"},
    "preparing": {"noted": "preparing", "prepared": "working"},
    "working": {
        "noted": "working",
        "cut-short": "working",
        "asked": "asking",
        "outage": "paused",
        "finished": "committing",
    },
    "asking": {"answered": "working"},
    "paused": {"noted": "paused", "cut-short": "working"},
    "committing": {
        "ready-to-check": "checking",
        "behind": "syncing",
        "conflict": "working",
        "rejected": "working",
        "landed": "cleaning",
    },
    "syncing": {
        "ready-to-check": "checking",
        "synced-for-agent": "working",
        "conflict": "working",
        "rejected": "working",
    },
    "checking": {
        "noted": "checking",
        "behind": "syncing",
        "failed": "syncing",
        "changed": "committing",
        "commented": "working",
        "held": "held",
        "proposed": "pull-request",
        "landed": "cleaning",
    },
    "held": {**_WHEN_RESTING, "changed": "committing", "behind": "syncing"},
    "pull-request": _WHEN_RESTING,
    "blocked": _WHEN_RESTING,
    "cleaning": {"cleaned": "done"},
}
"""Besides these, a run that has not landed can be `blocked` or `released` at any stage."""

_SPEND_A_RETRY: tuple[Kind, ...] = ("rejected", "failed")
_BEGIN_AN_ATTEMPT: tuple[Kind, ...] = ("prepared", "synced-for-agent", "conflict", "rejected", "commented")
_HALTS: tuple[Stage, ...] = ("blocked", "paused", "released")
LANDED: tuple[Stage, ...] = ("cleaning", "done")


def after(progress: Progress, event: Event, retries: int) -> Progress:
    """`retries` is how many the run may spend in all."""
    known = replace(progress, **event.facts, step=progress.step + 1, is_resumed=False, reason=event.reason)
    if event.message:
        known = replace(known, message=event.message)
    if event.kind in ("blocked", "released"):
        assert progress.stage not in LANDED, "what has landed stays landed"
        return _enter(known, "blocked" if event.kind == "blocked" else "released")
    stage = NEXT[progress.stage][event.kind]
    if event.kind in _SPEND_A_RETRY:
        if progress.retries_spent >= retries:
            reason = f"{event.reason} No retry is left after {_attempts(progress.attempts)}."
            return _enter(replace(known, reason=reason, message=None), "blocked")
        known = replace(known, retries_spent=progress.retries_spent + 1)
    if event.kind in _BEGIN_AN_ATTEMPT:
        known = replace(known, attempts=progress.attempts + 1)
    if event.kind == "outage":
        known = replace(known, pauses=known.pauses + 1)
    if event.kind == "finished":
        known = replace(known, pauses=0)
    return _enter(known, stage)


def _attempts(count: int) -> str:
    return "1 attempt" if count == 1 else f"{count} attempts"


def _enter(progress: Progress, stage: Stage) -> Progress:
    if stage not in _HALTS:
        return replace(progress, stage=stage, halted_at=None)
    return replace(progress, stage=stage, halted_at=progress.halted_at or progress.stage)


def resumed(progress: Progress) -> Progress:
    """Where a run goes on when it is asked for again. One that was halted has all its retries again."""
    if progress.stage in RESTING and progress.stage != "blocked":
        return progress
    if progress.stage not in _HALTS:
        return replace(
            progress, is_resumed=True
        )  # With the same step, so that an interrupted call is finished.
    if progress.workspace_id is None:
        return afresh(progress)
    stage: Stage = "committing"
    message = None
    if progress.halted_at == "preparing":
        stage = "preparing"
    elif progress.halted_at in ("working", "asking"):
        stage = "working"
        message = progress.message
    return replace(
        progress,
        stage=stage,
        message=message,
        step=progress.step + 1,
        is_resumed=True,
        reason=None,
        halted_at=None,
        retries_spent=0,
        pauses=0,
        failed_head=None,
    )


def rerouted(progress: Progress) -> Progress:
    """For a held run that is resumed with `pr` switched on or off: its landing is asked for again, the other way."""
    return replace(
        progress, stage="syncing", step=progress.step + 1, is_resumed=True, reason=None, is_landing_due=True
    )


def afresh(progress: Progress) -> Progress:
    """From the beginning, in a new worktree."""
    return Progress(step=progress.step + 1, tokens=progress.tokens, earlier_agents_tokens=progress.tokens)


STATUS: dict[Stage, Status] = {
    "preparing": "in_progress",
    "working": "in_progress",
    "asking": "in_progress",
    "committing": "in_progress",
    "syncing": "in_progress",
    "held": "in_review",
    "pull-request": "in_review",
    "cleaning": "done",
    "blocked": "blocked",
}
"""The task's status at each stage. At any other it stays as it is."""

Outcome = Literal["finished", "awaits-person", "unfinished"]
EXIT_CODES: dict[Outcome, int] = {"finished": 0, "awaits-person": 3, "unfinished": 1}


def outcome(stages: Mapping[str, Stage], waiting_for: Mapping[str, Collection[str]]) -> Outcome:
    """Of tasks that no worker has any longer. Both arguments are by task id."""
    left = {task_id: stage for task_id, stage in stages.items() if stage not in ("done", "pull-request")}
    if not left:
        return "finished"
    for task_id, stage in left.items():
        needed = set(waiting_for[task_id])
        waits_within_the_run = stage == "waiting" and bool(needed) and needed <= stages.keys()
        if stage not in ("held", "asking") and not waits_within_the_run:
            return "unfinished"
    return "awaits-person"
