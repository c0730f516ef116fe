"""The seven statuses, and the moves between them."""

from typing import Literal

Status = Literal["todo", "in_progress", "in_review", "testing", "done", "blocked", "cancelled"]

CHAIN: tuple[Status, ...] = ("todo", "in_progress", "in_review", "testing", "done")
CLOSED: tuple[Status, ...] = ("done", "cancelled")

MOVES: dict[Status, tuple[Status, ...]] = {
    "todo": ("in_progress", "blocked", "cancelled"),
    "in_progress": ("in_review", "todo", "blocked", "cancelled"),
    "in_review": ("testing", "in_progress", "blocked", "cancelled"),
    "testing": ("done", "in_review", "in_progress", "blocked", "cancelled"),
    "done": ("in_progress",),
    "blocked": ("todo", "in_progress", "cancelled"),
    "cancelled": ("todo",),
}


def moves(status: Status, blocked_from: Status | None = None) -> list[Status]:
    """Where a task may go, the way forward first. Being blocked is no way round a step."""
    resumed = (blocked_from,) if status == "blocked" and blocked_from else ()
    return list(dict.fromkeys((*resumed, *MOVES[status])))


def sends_back(status: Status, to: Status) -> bool:
    """Whether this move rejects work that was handed in, and so counts as a review round."""
    return status in CHAIN[2:] and to in CHAIN[: CHAIN.index(status)]
