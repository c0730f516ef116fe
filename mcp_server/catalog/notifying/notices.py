"""What to tell the person about a subject (see `base/announcing.py`), if it still stands."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.catalog import command_words, inbox
from mcp_server.devloop.store import loops
from mcp_server.host.host import Host
from mcp_server.host.records import approvals, sessions, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.planning.tasks import run_records
from mcp_server.planning.tasks import store as task_store
from mcp_server.vcs import checkouts
from mcp_server.workspaces import client_states, client_watch


@dataclass(frozen=True)
class Notice:
    """Its words are not yet masked or shortened."""

    headline: str
    folder: Path
    """Where it happened."""
    words: str
    workspace: Workspace | None
    """Whose secrets the words may hold."""
    command: str = ""
    """What a person types to deal with it."""

    def place(self) -> str:
        """What the title ends with: a worktree's branch, as in `status`, or else the name of the checkout's folder."""
        try:
            checkout = checkouts.locate(self.folder)
        except (MoorageError, OSError):  # The folder has gone.
            return self.folder.name
        if checkout.source == "git-worktree":
            return checkouts.branch_in_use(checkout.git_dir) or checkout.root.name
        return checkout.root.name


_TASK_HEADLINES = {
    "done": "A task is done",
    "pull-request": "A task is in a pull request",
    "blocked": "A task is blocked",
    "paused": "A task is paused",
}


def of(host: Host, kind: str, *names: str) -> Notice | None:
    return _BY_KIND[kind](host, *names)


def _of_request(host: Host, request_id: str) -> Notice | None:
    request = approvals.get(host.db, request_id)
    session = sessions.get(host.db, request.session_id)
    still_waiting = host.pending_approvals(("SELECT :id", {"id": session.id}))
    if request.id not in [waiting.id for waiting in still_waiting]:
        return None
    item = inbox.item_of_request(host, request)
    headline = "An agent needs your approval"
    workspace = workspaces.get(host.db, request.workspace_id)
    if request.kind == "landing":
        headline = "A landing waits for you"
        workspace = workspaces.get(host.db, request.arguments["workspaceId"])
    elif request.kind == "decision":
        headline = "A workflow has a question"
    return Notice(headline, workspace.root, item.summary, workspace, item.command)


def _of_loop(host: Host, loop_id: str, _question_id: str, kind: str, unit_id: str) -> Notice | None:
    """A question that is asked again gets a new id, so it is found by its kind and its unit."""
    loop = loops.read(host, loop_id)
    if loop.is_closed:
        return None
    primary = workspaces.primary(host.db, loop.state.project_id)
    for question in loop.state.escalations:
        if question.kind == kind and (question.unit_id or "") == unit_id:
            item = inbox.item_of_question(loop, question)
            return Notice("A loop has a question", primary.root, item.summary, primary, item.command)
    return None


def _of_task(host: Host, task_id: str, stage: str, _step: str) -> Notice | None:
    run = run_records.find(host.db, task_id)
    if run is None or run.stage != stage:
        return None
    primary = workspaces.primary(host.db, run.home_id)
    workspace = workspaces.find(host.db, run.progress.workspace_id or "") or primary
    title = task_store.get(host.db, task_id).title
    how = command_words.for_a_person(run.progress.reason or run.progress.outcome or "")
    command = f"moorage do --task {task_id}" if stage in ("blocked", "paused") else ""
    return Notice(_TASK_HEADLINES[stage], primary.root, f"{title}\n{how}", workspace, command)


def _of_client(host: Host, file_name: str, since: str) -> Notice | None:
    """As `status` judges it, since an answer or an interrupt may have sent no event."""
    for client in client_watch.living(host.home):
        report = client.report
        file = Path(client_states.file_of(host.home, report.client, report.session_id))
        if file.name != file_name or report.since != float(since) or client.state.state != "waiting":
            continue
        folder = Path(report.cwd)
        about = f" about {report.detail}" if report.detail else ""
        return Notice(f"{report.client} waits for you", folder, f"It asks{about} in {folder}", None)
    return None


_BY_KIND: dict[str, Callable[..., Notice | None]] = {
    "request": _of_request,
    "loop": _of_loop,
    "task": _of_task,
    "client": _of_client,
}
