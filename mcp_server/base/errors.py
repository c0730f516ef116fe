"""The one error that crosses the gate."""

import errno
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from mcp_server.base.next_steps import Advice, NextStep, advice, steps_in

Code = Literal[
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "INVALID_STATE",
    "LIMIT_EXCEEDED",
    "PERMISSION_DENIED",
    "APPROVAL_REQUIRED",
    "PENDING_APPROVAL",
    "STALE_BINDING",
    "FOREGROUND_BUSY",
    "CONTROLLER_RETENTION_REQUIRED",
    "TARGET_UNAVAILABLE",
    "WORKSPACE_IDENTITY_CHANGED",
    "UNRESOLVED_CHANGES",
    "ACTIVITIES_RUNNING",
    "TRACKING_UNKNOWN",
    "OTHER_REFERENCES",
    "STALE_CHECK",
    "OPERATION_CONFLICT",
    "RECONCILE_REQUIRED",
    "GIT_FAILED",
    "INVALID_DOCUMENT",
    "NO_PROVIDER",
    "INTERNAL",
]


class MoorageError(Exception):
    """A refusal or a failure. `message` names the cause and `recovery` says what to do next.

    A `recovery` that names operations or arguments is made with `next_steps.advice`.

    `side_effects` lists what the call changed before it failed. When it is empty, the caller's
    `operationId` is not used up.
    """

    def __init__(
        self,
        code: Code,
        message: str,
        recovery: str = "",
        *,
        stage: str = "",
        side_effects: Iterable[str] = (),
        details: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.recovery = recovery
        self.stage = stage
        self.side_effects = list(side_effects)
        self.details = details or {}
        self.binding: dict[str, Any] | None = None

    def to_wire(self) -> dict[str, Any]:
        error: dict[str, Any] = {
            "code": self.code,
            "message": self.message,
            "stage": self.stage,
            "recovery": self.recovery,
            "sideEffects": self.side_effects,
            "details": self.details,
        }
        if steps := steps_in(self.recovery):
            error["next"] = [step.to_wire() for step in steps]
        return {"error": error, "binding": self.binding}

    def to_brief_wire(self) -> dict[str, Any]:
        """For a model, which reads the sentences: without `stage`, `next`, what is empty, and what they already say."""
        sentences = f"{self.message} {self.recovery}"
        details = {
            name: value
            for name, value in self.details.items()
            if name.endswith("Id") or not _is_said(value, sentences)  # An id is for the next call.
        }
        error = {
            "code": self.code,
            "message": self.message,
            "recovery": self.recovery,
            "sideEffects": [effect for effect in self.side_effects if effect not in sentences],
            "details": details,
        }
        return {"error": {name: value for name, value in error.items() if value}, "binding": self.binding}

    @classmethod
    def from_wire(cls, wire: dict[str, Any]) -> "MoorageError":
        error = wire["error"]
        recovery = Advice(error.get("recovery", ""))
        recovery.steps = tuple(NextStep(**step) for step in error.get("next", ()))
        failure = cls(
            error["code"],
            error["message"],
            recovery,
            stage=error.get("stage", ""),
            side_effects=error.get("sideEffects", ()),
            details=error.get("details"),
        )
        failure.binding = wire.get("binding")
        return failure


def _is_said(detail: Any, sentences: str) -> bool:
    if isinstance(detail, list):
        return all(_is_said(item, sentences) for item in detail)
    if not isinstance(detail, str):
        return False
    as_a_whole_name = rf"(?<![\w/.-]){re.escape(detail)}(?![\w/-]|\.\w)"
    return bool(re.search(as_a_whole_name, sentences))


@contextmanager
def at_stage(name: str) -> Iterator[None]:
    """Label the refusals of a block with where they happened."""
    try:
        yield
    except MoorageError as error:
        error.stage = error.stage or name
        raise


_FULL = ("The disk is full", "Free some space, then try again.")
_READ_ONLY = (
    "A file or folder cannot be written",
    "Check its owner, its mode and its mount, or set MOORAGE_HOME to a writable folder.",
)
_DAMAGED = (
    "The state database is damaged",
    "It was left as it is. Restore moorage.db from a backup, or move it aside to start afresh; "
    "worktrees, rescues and logs are not inside it.",
)
_BUSY = ("The state database stayed locked by another process", "Try again.")
_DISK = ("The disk failed or is full", "Check the volume that holds the state directory.")
_STORAGE: dict[int | str | None, tuple[str, str]] = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EROFS: _READ_ONLY,
    errno.EACCES: _READ_ONLY,
    errno.EPERM: _READ_ONLY,
    "FULL": _FULL,
    "READONLY": _READ_ONLY,
    "CANTOPEN": _READ_ONLY,
    "CORRUPT": _DAMAGED,
    "NOTADB": _DAMAGED,
    "BUSY": _BUSY,
    "IOERR": _DISK,
}
"""A cause and a recovery, by an OSError's number or by the first word of SQLite's name for its error."""
_LACKS_FTS5 = "no such (module: fts5|table: knowledge_)"


def changed_under_us(what: str) -> MoorageError:
    return MoorageError(
        "INVALID_STATE",
        f"Moorage was upgraded or uninstalled while this server ran: {what}.",
        "Restart the client, so that it starts a new server.",
    )


def explain(failure: Exception) -> MoorageError:
    """Any exception as a MoorageError, with storage faults put in words that a person can act on."""
    if isinstance(failure, MoorageError):
        return failure
    if isinstance(failure, ImportError) and (failure.name or "").startswith("mcp_server"):
        return changed_under_us(str(failure))
    if isinstance(failure, sqlite3.Error) and re.search(_LACKS_FTS5, str(failure)):
        return MoorageError(
            "INVALID_STATE",
            f"Knowledge needs SQLite's FTS5 extension, and this Python's SQLite {sqlite3.sqlite_version} lacks it.",
            "Install Moorage with another Python, such as one from python.org or `uv python install`.",
        )
    key: int | str | None = None
    if isinstance(failure, OSError):
        key = failure.errno
    elif isinstance(failure, sqlite3.Error):
        key = getattr(failure, "sqlite_errorname", "SQLITE_").split("_")[1]
    if key in _STORAGE:
        cause, recovery = _STORAGE[key]
        return MoorageError("INTERNAL", f"{cause}: {failure}.", recovery, details={"storage": True})
    return MoorageError(
        "INTERNAL",
        f"Unexpected {type(failure).__name__}: {failure}",
        advice(
            "This is a fault in Moorage; its traceback is on the server's stderr. Check {} before repeating.",
            NextStep("session.status"),
        ),
    )
