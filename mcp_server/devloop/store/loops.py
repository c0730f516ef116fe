"""Opening a loop. A writer holds its lock throughout; a reader waits only while a change is being applied."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from mcp_server.base import clock, locks
from mcp_server.base.config import describe
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.base.secrets import Secrets
from mcp_server.devloop import rules
from mcp_server.devloop.models import (
    LOOP_ID,
    Bug,
    DevLoopSettings,
    LoopProject,
    LoopStatus,
    Record,
    Source,
    Unit,
    Units,
    UnitStatus,
    settings,
)
from mcp_server.devloop.state import FORMAT, Escalation, EscalationKind, State
from mcp_server.devloop.store import journal, logs
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces
from mcp_server.host.wire import excerpt, map_text

R = TypeVar("R", bound=Record)


@dataclass
class Loop:
    """A loop's state in memory, and the changes that `save` will make to its files, all or none."""

    host: Host
    folder: Path
    project: LoopProject
    units: Units
    state: State
    change: journal.Change = field(default_factory=journal.Change)
    saved: dict[str, str] = field(default_factory=dict)
    bugs: dict[str, Bug] | None = None
    unannounced: list[Escalation] = field(default_factory=list)
    """The questions that are new since the last save."""
    driver: str | None = None
    """The controller's activity, when it is the one that advances the loop. Jobs become its children."""

    @property
    def id(self) -> str:
        return self.project.id

    @property
    def is_closed(self) -> bool:
        return not rules.LOOP_MOVES[self.project.status]

    @cached_property
    def settings(self) -> DevLoopSettings:
        return settings(self.host)

    @cached_property
    def secrets(self) -> Secrets:
        """The project's secrets, and those written in the loop's commands."""
        primary = workspaces.primary(self.host.db, self.state.project_id)
        return self.host.secrets(primary).including(commands=(command for _, command in self.state.commands))

    def unit(self, unit_id: str) -> Unit:
        for unit in self.units.units:
            if unit.id == unit_id:
                return unit
        raise MoorageError(
            "NOT_FOUND", f"This loop has no unit {unit_id[:80]!r}.", "See its status for the ids."
        )

    def read(self, name: str) -> str | None:
        if name in self.change.writes:
            return self.change.writes[name]
        return read_text(self.folder / name)

    def load(self, name: str, model: type[R]) -> R | None:
        text = self.read(name)
        if text is None:
            return None
        return _parse(model, text, self.folder / name)

    def write(self, name: str, content: Record | str | None) -> None:
        if isinstance(content, Record):
            content = content.dumps()
        self.change.writes[name] = content

    def append(self, name: str, line: str) -> None:
        if name not in self.change.appends:
            self.change.appends[name] = ""
            if logs.is_torn(self.folder / name):
                self.change.appends[name] = "\n"
                self.log(
                    "torn_line", f"The last line of {name} was incomplete. It is closed, and skipped.", name
                )
        self.change.appends[name] += line

    def log(
        self, kind: str, summary: str, ref: str | None = None, by: Source = "system", **payload: Any
    ) -> None:
        hide = self.secrets.hide_distinctive
        line, overflow = logs.event_line(by, kind, hide(summary), ref, map_text(payload, hide))
        self.change.writes.update(overflow)
        self.append(logs.TIMELINE, line)

    def move(self, status: LoopStatus, by: Source = "system") -> None:
        before = self.project.status
        assert status in rules.LOOP_MOVES[before], f"a loop cannot go from {before} to {status}"
        self.project.status = status
        self.log(f"project_{status.replace('-', '_')}", f"The loop went from {before} to {status}.", by=by)

    def move_unit(self, unit: Unit, status: UnitStatus, why: str = "") -> None:
        if status == unit.status:
            return
        assert status in rules.UNIT_MOVES[unit.status], f"a unit cannot go from {unit.status} to {status}"
        unit.status = status
        summary = f"{unit.id} is {status}"
        if why:
            summary += f": {why}"
        self.log(f"unit_{status}", summary, f"unit/{unit.id}")

    def escalate(self, kind: EscalationKind, reason: str, unit_id: str | None = None) -> None:
        """Stop for a person. Asking the same question again only brings its reason up to date."""
        reason = self.secrets.hide_distinctive(reason)
        others = [other for other in self.state.escalations if (other.kind, other.unit_id) != (kind, unit_id)]
        raised = Escalation(
            id=new_id("esc"), kind=kind, reason=excerpt(reason, 2000), unit_id=unit_id, raised_at=clock.now()
        )
        if len(others) == len(self.state.escalations):
            self.unannounced.append(raised)
        self.state.escalations = [*others, raised]
        event = "resume_decision_needed" if kind == "paused" else "escalated"
        ref = f"unit/{unit_id}" if unit_id else None
        self.log(event, reason, ref, escalation=kind)

    def refresh_status(self) -> None:
        if self.is_closed:
            return
        status = rules.status_of(self.state)
        while self.project.status != status:
            if status in rules.LOOP_MOVES[self.project.status]:
                self.move(status)
            else:
                self.move("running")  # As from blocked to shipped, which is no single move.

    def save(self) -> None:
        self.refresh_status()
        has_state_changed = self._stage("loop.json", self.state)
        have_units_changed = self._stage("units.json", self.units)
        if has_state_changed or have_units_changed or self.change:
            self.project.updated_at = clock.now()
            self.state.format = FORMAT
            self._stage("loop.json", self.state)
        self._stage("project.json", self.project)
        if self.change:
            with locks.hold(_applying(self.host, self.id)):
                journal.commit(self.folder, self.change)
            self.change = journal.Change()
        for question in self.unannounced:
            self.host.announce("loop", self.id, question.id, question.kind, question.unit_id or "")
        self.unannounced = []

    def revert(self) -> None:
        """Forget what has not been saved."""
        stored = read(self.host, self.id)
        stored.driver = self.driver
        vars(self).update(vars(stored))

    def _stage(self, name: str, record: Record) -> bool:
        """Add the record to the change, if it differs from what is saved. Returns whether it does."""
        text = record.dumps()
        if text == self.saved.get(name):
            return False
        self.change.writes[name] = text
        self.saved[name] = text
        return True


def companies(host: Host) -> Path:
    return host.home / "data" / "companies"


def folders(host: Host) -> list[Path]:
    """Every loop's folder. A loop stays reachable when the configured company changes."""
    return [path.parent for path in companies(host).glob("*/projects/p-??????/project.json")]


def locate(host: Host, loop_id: str) -> Path:
    if re.fullmatch(LOOP_ID, loop_id):
        for folder in companies(host).glob(f"*/projects/{loop_id}"):
            if (folder / "project.json").exists() or journal.is_pending(folder):
                return folder
    raise not_found(loop_id)


def project_of(host: Host, folder: Path) -> str | None:
    """The repository's project. It is read alone, so a loop that cannot be opened troubles no other project."""
    with steady(host, folder), suppress(ValueError, AttributeError):
        return json.loads(read_text(folder / "loop.json") or "").get("project_id") or None
    return None


def not_found(loop_id: str) -> MoorageError:
    return MoorageError(
        "NOT_FOUND",
        f"This project has no loop {loop_id[:80]!r}.",
        advice("See {} for the ids.", NextStep("devloop.status")),
    )


@contextmanager
def steady(host: Host, folder: Path) -> Iterator[None]:
    """For the block, the loop's files are whole and no change is applied."""
    while True:
        with locks.hold(_applying(host, folder.name), shared=True):
            if not journal.is_pending(folder):
                yield
                return
        with locks.hold(_applying(host, folder.name)):
            journal.recover(folder)


def read(host: Host, loop_id: str) -> Loop:
    """The loop as it stands. Don't save it."""
    folder = locate(host, loop_id)
    with steady(host, folder):
        texts = {name: read_text(folder / name) or "" for name in ("project.json", "units.json", "loop.json")}
    state = _parse_state(texts["loop.json"], folder)
    project = _parse(LoopProject, texts["project.json"], folder / "project.json")
    units = _parse(Units, texts["units.json"], folder / "units.json")
    return Loop(host, folder, project, units, state, saved=texts)


@contextmanager
def viewing(host: Host, loop_id: str) -> Iterator[Loop]:
    """The loop, for a block that reads more of its files: they all belong to the same moment."""
    with steady(host, locate(host, loop_id)):
        yield read(host, loop_id)


@contextmanager
def editing(host: Host, loop_id: str) -> Iterator[Loop]:
    """The loop under its lock. It is saved at the end of the block, unless the block raises."""
    with locks.hold(host.lock("loop", locate(host, loop_id).name), seconds=45):
        loop = read(host, loop_id)
        yield loop
        loop.save()


def read_text(path: Path) -> str | None:
    try:
        return path.read_text("utf-8-sig", "replace")
    except FileNotFoundError:
        return None


def _applying(host: Host, loop_id: str) -> Path:
    return host.lock("loop", f"{loop_id}.files")


def _parse_state(text: str, folder: Path) -> State:
    version = None
    with suppress(ValueError, AttributeError):
        version = json.loads(text).get("format")
    if isinstance(version, int) and version > FORMAT:
        raise MoorageError(
            "INVALID_STATE",
            f"{folder} was written by a newer Moorage (format {version}; this one reads up to {FORMAT}). "
            "It was left untouched.",
            "Upgrade Moorage.",
        )
    return _parse(State, text, folder / "loop.json")


def _parse(model: type[R], text: str, path: Path) -> R:
    try:
        return model.model_validate_json(text)
    except ValidationError as invalid:
        raise MoorageError(
            "INVALID_STATE",
            f"{path} is missing or damaged: {describe(invalid)}.",
            "It was left as it is. Correct it, or restore it from a backup.",
        ) from None
