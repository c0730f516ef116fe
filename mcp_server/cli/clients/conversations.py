"""Which session a client's conversation works in.

Claude Code's server keeps the conversation id that it was started with. `/clear`, `/resume` and `--continue`
change the id under it, so a hook finds the server among its own client's children, and makes both
ids lead to one session. Any other client's conversations share the session that has the client's name.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from mcp_server.catalog.opening import open_host
from mcp_server.cli.clients.known import serve_flags
from mcp_server.host.callers import Caller, Channel
from mcp_server.host.host import Host
from mcp_server.host.records import bindings, conversations, runs, sessions, workspaces
from mcp_server.host.records.sessions import Session
from mcp_server.vcs import checkouts

Json = dict[str, Any]


@dataclass(frozen=True)
class Server:
    """How the conversation's server was started."""

    key: str
    hook_name: str
    """The name under which the server looks for the revision that a hook has told its agent."""
    home: str | None
    allow: str | None = None
    """None until there is a server: `claude --worktree` runs its hook first."""


@dataclass(frozen=True)
class Conversation:
    """Calls through the gate as the conversation's client, with no more rights than its server."""

    host: Host
    caller: Caller
    hook_name: str
    takes_comments: bool = True
    """If not, `session.status` leaves the review comments for the hook of the agent's next turn."""

    def call(self, operation: str, /, **arguments: Any) -> Json:
        """A revision that the call acknowledges counts for the agent too, which reads the hook's answer."""
        acknowledgements: list[Callable[[], None]] = []
        channel = Channel(when_sent=acknowledgements, takes_comments=self.takes_comments)
        result = self.host.call(self.caller, operation, arguments, channel)
        for acknowledge in acknowledgements:
            acknowledge()
            revision = result["binding"]["revision"]
            conversations.store(self.host.db, str(self.caller.session_id), self.hook_name, revision)
        return result

    def workspaces(self, *, removed: bool = False) -> Iterator[Json]:
        """Removed ones come last, and there may be thousands."""
        page_size = 1000 if removed else 50
        cursor = None
        while True:
            page = self.call("workspace.list", cursor=cursor, limit=page_size)
            for workspace in page["workspaces"]:
                if workspace["availability"] == "removed" and not removed:
                    return
                yield workspace
            cursor = page.get("nextCursor")
            if not cursor:
                return

    def workspace_at(self, root: Path) -> Json | None:
        """The one that is there now, or else the last that was."""
        path = os.path.realpath(root)
        last_there = None
        for workspace in self.workspaces(removed=True):
            if workspace["root"] != path:
                continue
            if workspace["availability"] == "available":
                return workspace
            last_there = workspace
        return last_there


def find_server(conversation_id: str) -> Server:
    for child in _clients_children():
        with suppress(psutil.Error):
            words = child.cmdline()
            flags = serve_flags(words)
            if flags is not None and _is_moorage(words):
                return _server_started_with(flags, child.environ(), conversation_id)
    key = os.environ.get("MOORAGE_SESSION") or conversation_id
    return Server(key, hook_name=conversation_id, home=None)


def _server_started_with(flags: dict[str, str], env: dict[str, str], conversation_id: str) -> Server:
    id_at_start = env.get("CLAUDE_CODE_SESSION_ID")
    key = flags.get("--session") or env.get("MOORAGE_SESSION") or id_at_start or conversation_id
    home = env.get("MOORAGE_HOME")
    if home:
        home = os.path.expanduser(home)
    return Server(key, hook_name=id_at_start or key, home=home, allow=flags.get("--allow", "medium"))


def _clients_children() -> list[psutil.Process]:
    """Not its grandchildren, among whom are the servers of any client that the agent itself runs."""
    try:
        return psutil.Process(int(os.environ["CLAUDE_PID"])).children()
    except (KeyError, ValueError, psutil.Error):
        return []


def _is_moorage(words: list[str]) -> bool:
    before_serve = words[: words.index("serve")]
    if before_serve[-2:] == ["-m", "mcp_server"]:
        return True
    return bool(before_serve) and Path(before_serve[-1]).name == "moorage"


@contextmanager
def join(conversation_id: str, folder: Path, *, only_looking: bool = False) -> Iterator[Conversation]:
    """With `only_looking`, a conversation that has no session yet is left without one."""
    server = find_server(conversation_id)
    with open_host(server.home) as host:
        project = workspaces.project_at(host.db, checkouts.primary_of(checkouts.locate(folder)))
        servers_session = None
        own_session = None
        if project:
            servers_session = sessions.by_key(host.db, project.id, server.key)
            own_session = sessions.by_key(host.db, project.id, conversation_id)
        if own_session and not servers_session:
            sessions.set_key(host.db, own_session, server.key)
        session = servers_session or own_session
        is_temporary = only_looking and not session and server.key == conversation_id
        key = None if is_temporary else server.key
        caller = host.client(folder, key=key, allow=_ceiling(host, server, session))
        caller.client_name = "claude-code"
        try:
            yield Conversation(host, caller, server.hook_name)
        finally:
            if caller.session_id and is_temporary:
                bindings.close(host.db, caller.session_id)
            elif caller.session_id and not own_session:
                sessions.set_key(host.db, sessions.get(host.db, caller.session_id), conversation_id)


@contextmanager
def join_shared(client: str, folder: Path) -> Iterator[Conversation]:
    """The session that all the conversations of this client share. If there is none yet, none is left behind."""
    with open_host() as host:
        project = workspaces.project_at(host.db, checkouts.primary_of(checkouts.locate(folder)))
        session = sessions.by_key(host.db, project.id, client) if project else None
        allow = _ceiling(host, Server(client, hook_name=client, home=None), session)
        caller = host.client(folder, key=client if session else None, allow=allow)
        caller.client_name = client
        try:
            yield Conversation(host, caller, hook_name=client)
        finally:
            if caller.session_id and not session:
                bindings.close(host.db, caller.session_id)


def _ceiling(host: Host, server: Server, session: Session | None) -> Any:
    """Any other than the server's would begin a new run, and the session's pending approvals would lapse."""
    if server.allow in ("low", "medium", "high"):
        return server.allow
    if session:
        return runs.get(host.db, session.run_id).grant.ceiling
    return "medium"
