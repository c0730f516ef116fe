"""The Host: opens the state directory, makes callers and their sessions, and hands each call to the gate."""

import logging
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from mcp_server.base import announcing, clock, locks, secret_search, secrets
from mcp_server.base.config import Config
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError, explain
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.base.secrets import Secrets
from mcp_server.base.state_directory import make_private
from mcp_server.host import pruning
from mcp_server.host.callers import ACTIVITY_MARKER, Caller, Channel, agent_surroundings
from mcp_server.host.declaration import Operation
from mcp_server.host.grants import Ceiling, Grant
from mcp_server.host.records import (
    approvals,
    availability,
    bindings,
    journal,
    relocation,
    runs,
    sessions,
    workspaces,
)
from mcp_server.host.records.sessions import Session
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import deliverable, excerpt
from mcp_server.vcs import checkouts
from mcp_server.vcs.status import Status

logger = logging.getLogger("moorage")


class Host:
    """Runs operations for callers. It is thread-safe, `call` blocks, and nothing is stored until the first."""

    def __init__(
        self,
        home: Path,
        environment: Mapping[str, str],
        find: Callable[[str], Operation | None],
        tools: Callable[[Iterable[str]], list[Operation]],
        gate: Callable[["Host", Caller, Channel, Session | None, str, Any], dict[str, Any]],
        checkpoint: Callable[["Host", Workspace, str, "Status | None"], None],
        trusted_setup: Callable[["Host", Workspace], str],
        project_variables: Callable[["Host", Workspace, bool], dict[str, str]],
        read_report: Callable[[Path, Callable[[str], str]], object],
    ) -> None:
        self.home = home
        self.environment = environment
        """The process's variables, as the entry point handed them over."""
        self.config = Config(home, environment)
        self._gate = gate
        self._checkpoint = checkpoint
        self.trusted_setup = partial(trusted_setup, self)
        """The set-up command of a workspace's project, if a person has trusted it."""
        self._project_variables = project_variables
        self.read_report = read_report
        """The test report in a folder, with its texts concealed by a function; or a clause that says why it is none."""
        self.find = find
        """The operation with this name, in either spelling."""
        self.tools = tools
        """The operations that these toolsets offer as tools."""
        self._db: Database | None = None
        self._opening = threading.Lock()
        self._attached: list[Caller] = []

    def client(
        self,
        root: Path | str,
        *,
        key: str | None = None,
        allow: Ceiling = "medium",
        toolsets: Iterable[str] | None = None,
    ) -> Caller:
        """An MCP connection, acting for the session of `key` in the project at `root`."""
        offered = None if toolsets is None else frozenset(toolsets)
        inside = self.environment.get(ACTIVITY_MARKER)
        return Caller(
            "client", Grant(allow), self.environment, Path(root), key, toolsets=offered, activity_id=inside
        )

    def person(
        self,
        root: Path | str | None = None,
        *,
        key: str | None = None,
        session_id: str | None = None,
        guarded: bool = True,
    ) -> Caller:
        """A person: in the project at `root`, or on an existing session, or with neither, outside any."""
        folder = None if root is None else Path(root)
        guard = None
        if guarded:
            guard = agent_surroundings(self.environment)
        return Caller(
            "person",
            Grant("person"),
            self.environment,
            folder,
            key,
            session_id,
            activity_id=self.environment.get(ACTIVITY_MARKER),
            guard=guard,
            attaches=session_id is None and key is None,
        )

    def worker(self, session_id: str, *, activity_id: str | None = None) -> Caller:
        """A hosted agent or a controller, with the grant stored in its session. It waits for approvals."""
        session = sessions.get(self.db, session_id)
        grant = runs.get(self.db, session.run_id).grant
        return Caller("agent", grant, self.environment, session_id=session_id, activity_id=activity_id)

    def call(
        self, caller: Caller, name: str, arguments: Any = None, line: Channel | None = None
    ) -> dict[str, Any]:
        """Check and run one operation. Returns its result as JSON data, or raises MoorageError."""
        try:
            self.db.require_current()
            return self._gate(self, caller, line or Channel(), self._session_of(caller), name, arguments)
        except Exception as failure:
            error = explain(failure)
            if error.code == "INTERNAL" and not error.details.get("storage"):
                logger.exception("%s failed", excerpt(name, 80))
            error.stage = error.stage or "run"
            if caller.session_id:
                with suppress(Exception):  # The database may be what failed.
                    error.binding = bindings.describe(self.db, caller.session_id)
            else:
                error.binding = None
            raise MoorageError.from_wire(deliverable(error.to_wire())) from failure

    def close(self) -> None:
        for caller in list(self._attached):
            self.detach(caller)
        if self._db:
            self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def db(self) -> Database:
        with self._opening:
            if self._db is None:
                make_private(self.home)
                self._db = Database(self.home / "moorage.db")
            return self._db

    def secrets(self, workspace: Workspace | None = None, *, search_afresh: bool = False) -> Secrets:
        """The values to hide: this process's, the project's `[env]`'s, and those in the secret files of `workspace`
        and of its primary.

        `search_afresh` is for a list that will be used for long: see `secret_search`.
        """
        key_variables = self.config.key_variables()
        values = list(secrets.in_variables(self.environment, key_variables))
        if workspace:
            values += secrets.in_variables(self._project_variables(self, workspace, False), key_variables)
        for searched in self._with_its_primary(workspace):
            if availability.observe(searched).availability == "available":
                record = self.home / secret_search.RECORDS / searched.id
                values += secret_search.in_workspace(
                    searched.root, key_variables, record, afresh=search_afresh
                )
        return Secrets.of(values)

    def project_variables(self, workspace: Workspace) -> dict[str, str]:
        """The project's `[env]`, filled in for this workspace."""
        return self._project_variables(self, workspace, True)

    def _with_its_primary(self, workspace: Workspace | None) -> set[Workspace]:
        if workspace is None:
            return set()
        primary_id = workspaces.project(self.db, workspace.project_id).primary_workspace_id
        if primary_id is None:
            return {workspace}
        primary = workspaces.find(self.db, primary_id)
        if primary is None:
            return {workspace}
        return {workspace, primary}

    def secrets_of_session(self, session_id: str) -> Secrets:
        session = sessions.get(self.db, session_id)
        return self.secrets(workspaces.get(self.db, session.workspace_id))

    def checkpoint(self, workspace: Workspace, reason: str, seen: "Status | None" = None) -> None:
        """Save a workspace's files before they change. It never fails, and never waits for long."""
        self._checkpoint(self, workspace, reason, seen)

    def announce(self, *subject: str) -> None:
        """Have the person notified of something that has just been stored: see `base/announcing.py`."""
        announcing.announce(self.home, self.environment, *subject)

    def lock(self, kind: str, name: str) -> Path:
        """A lock file. They are taken in the order: loop, session, workspace, repository, database."""
        return self.home / f"locks/{kind}/{name}"

    @contextmanager
    def occupy(self, workspace: Workspace) -> Iterator[None]:
        """Verify a workspace, and keep cleanup out of it for the block."""
        busy = MoorageError(
            "TARGET_UNAVAILABLE",
            f"{workspace.root} is being cleaned up.",
            advice("See {}.", NextStep("workspace.list")),
        )
        with locks.hold(self.lock("workspace", workspace.id), shared=True, seconds=10, busy=busy):
            availability.require(workspaces.get(self.db, workspace.id))
            yield

    def open_session(
        self, workspace: Workspace, kind: sessions.Kind, grant: Grant, **details: Any
    ) -> Session:
        """A new session, for an agent or a controller. `details` are those of `sessions.create`."""
        with self.occupy(workspace):
            return sessions.create(self.db, workspace, kind, grant, **details)

    def is_attached(self, session_id: str) -> bool:
        return locks.has_holders(self.lock("attached", session_id))

    def pending_approvals(
        self, among: tuple[str, dict[str, Any]] = approvals.EVERYONE
    ) -> list[approvals.Approval]:
        """Oldest first. A request lapses here if it can no longer be acted on, or the workflow that waited has died.

        A hosted agent's outlives a crash, since the agent can go on from it.
        """
        waiting = []
        for request in approvals.pending(self.db, among):
            is_workflow = sessions.get(self.db, request.session_id).kind == "workflow"
            has_workflow_died = is_workflow and not self.is_attached(request.session_id)
            if has_workflow_died or not self.is_still_possible(request):
                with suppress(sqlite3.OperationalError):  # A full disk.
                    approvals.lapse(self.db, request.id)
            else:
                waiting.append(request)
        return waiting

    def is_still_possible(self, request: approvals.Approval) -> bool:
        """False once the workspace or the session that the requested call names has gone, or after a day.

        A held landing waits for as long as its branch stays where it was.
        """
        if request.kind == "decision":
            return True
        workspace = workspaces.find(self.db, str(request.arguments.get("workspaceId")))
        is_workspace_gone = workspace is not None and workspace.state in ("removed", "forgotten")
        if is_workspace_gone and request.operation != "workspace.restore":
            return False
        if request.kind == "landing":
            return workspace is None or not _has_moved(workspace, request.arguments)
        session = sessions.find(self.db, str(request.arguments.get("sessionId")))
        if session and session.closed_at:
            return False
        if clock.seconds_since(request.created_at) > 86_400:
            # A worker is still waiting, however long it takes. A client's conversation has long moved on.
            return sessions.get(self.db, request.session_id).kind != "client"
        return True

    def interrupted(self, session_id: str | None = None) -> list[journal.JournalEntry]:
        """The operations that may have changed something, never finished, and that nobody is running."""
        interrupted = []
        for entry in journal.running(self.db, session_id):
            lock = self.lock("operation", journal.lock_name(entry.session_id, entry.operation_id or ""))
            if locks.is_held(lock) or not self._may_have_changed_something(entry):
                continue
            # It may have finished between the read and the probe.
            reread = journal.get(self.db, entry.id)
            if reread and reread.state == "running":
                interrupted.append(reread)
        return interrupted

    def _may_have_changed_something(self, entry: journal.JournalEntry) -> bool:
        if entry.stage:
            return True
        operation = self.find(entry.name)
        return operation is not None and operation.effect == "once"

    def attach(self, caller: Caller, session_id: str) -> None:
        """Make `caller` act for this session, and hold it attached until `detach`, `close` or death."""
        self.detach(caller)
        caller.session_id = session_id
        # A second server must not begin a new run, and so void the approvals, of the one that holds the session.
        if caller.kind == "client" and not self.is_attached(session_id):
            bindings.regrant(self.db, session_id, caller.grant)
        if caller.attaches:
            caller.attachment = locks.acquire(self.lock("attached", session_id), shared=True, seconds=30)
            self._attached.append(caller)

    def detach(self, caller: Caller) -> None:
        if caller.attachment is None:
            return
        locks.release(caller.attachment)
        caller.attachment = None
        self._attached = [other for other in self._attached if other is not caller]
        if caller.kind == "person" and caller.session_id and not caller.leaves_work:
            with suppress(Exception):  # Tidiness only: a detached person's session holds nothing up.
                if sessions.get(self.db, caller.session_id).kind == "person":
                    bindings.close(self.db, caller.session_id)

    def _session_of(self, caller: Caller) -> Session | None:
        with caller.opening:
            session = None
            if caller.session_id:
                session = sessions.get(self.db, caller.session_id)
            if caller.root and (session is None or session.closed_at):
                session = self._open(caller, caller.root, replacing=session is not None)
            elif session is None or not caller.attaches or caller.attachment is not None:
                return session
            self.attach(caller, session.id)
            return sessions.get(self.db, session.id)

    def _open(self, caller: Caller, root: Path, *, replacing: bool) -> Session:
        try:
            checkout = checkouts.locate(root)
        except MoorageError:
            # The worktree that it began in has gone, but the session must still be able to look, stop and leave.
            if caller.key and root.is_absolute():
                stranded = sessions.by_former_root(self.db, root, caller.key)
                if stranded:
                    return stranded
            raise
        pruning.prune_if_due(self.db, self.home)
        relocation.follow_if_moved(self.db, checkouts.primary_of(checkout))
        workspace = workspaces.register(self.db, checkout)
        if session := self._session_of_key(caller, workspace):
            return session
        with self.occupy(workspace), self.db.transaction():
            # Another process with the same key may have made it meanwhile.
            if session := self._session_of_key(caller, workspace):
                return session
            session = self._create_session(caller, workspace)
            if replacing:  # Its session was closed under it, so it must look before it acts.
                sessions.change(self.db, session.id, acknowledged_revision=0)
            return session

    def _session_of_key(self, caller: Caller, workspace: Workspace) -> Session | None:
        if not caller.key:
            return None
        return sessions.by_key(self.db, workspace.project_id, caller.key)

    def _create_session(self, caller: Caller, workspace: Workspace) -> Session:
        kind: sessions.Kind = "client"
        grant = caller.grant
        if caller.kind == "person":
            if caller.key:  # A client with that key joins this session, so it stores no person's grant.
                grant = Grant("medium")
            else:
                kind = "person"
        session = sessions.create(self.db, workspace, kind, grant, title=caller.client_name)
        if caller.key:
            sessions.set_key(self.db, session, caller.key)
        return session


def _has_moved(workspace: Workspace, asked: dict[str, Any]) -> bool:
    """Whether the ref that a request names is seen to be no longer on its `expectedHead`."""
    from mcp_server.vcs import refs

    if "ref" not in asked or availability.observe(workspace).availability != "available":
        return False
    return refs.commit_of(workspace.root, asked["ref"]) != str(asked["expectedHead"])
