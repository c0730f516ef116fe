"""What a person needs in order to answer one request, and sending a held landing back with their comments."""

import re
from contextlib import suppress
from typing import Annotated

from mcp_server.base.errors import MoorageError
from mcp_server.catalog import undo_evidence
from mcp_server.catalog.console_reads import read
from mcp_server.host.call import Call
from mcp_server.host.operations import Answered
from mcp_server.host.records import approvals, workspaces
from mcp_server.host.records.approvals import Approval
from mcp_server.host.wire import Arguments, Model, at_most
from mcp_server.planning.tasks import run_records, run_views
from mcp_server.planning.tasks import store as tasks
from mcp_server.planning.tasks.models import TaskRun
from mcp_server.vcs import objects
from mcp_server.workspaces import landing_records, notes
from mcp_server.workspaces.changes.diff import Comparison
from mcp_server.workspaces.landing_records import Landing, LandingView


def landing_of(call: Call, request_id: str) -> Landing:
    asked = approvals.get(call.db, request_id).arguments
    return landing_records.get(call.db, str(asked.get("landingId")))


def comparison(call: Call, request_id: str) -> Comparison:
    """What a held landing would do to its target, as it was when the person was asked."""
    asked = approvals.get(call.db, request_id).arguments
    landing = landing_of(call, request_id)
    root = workspaces.primary(call.db, landing.project_id).root
    # A request of an earlier release names neither end.
    onto = asked.get("onto") or objects.merge_base(root, landing.head, f"refs/heads/{landing.target}")
    lower_ends = landing_records.lower_ends(call.db, landing)
    commits = objects.commits(root, landing.head, str(onto), *lower_ends)
    return Comparison(root, str(onto), asked.get("candidate", landing.head), commits=commits)


def _run_awaiting(call: Call, landing_id: str) -> TaskRun | None:
    for run in run_records.unended(call.db):
        if run.progress.landing_id == landing_id:
            return run_views.of(call.host, tasks.get(call.db, run.id))
    return None


class OneRequest(Arguments):
    request_id: str


class Evidence(Model):
    request: Approval
    landing: LandingView | None = None
    run: TaskRun | None = None
    """Of the task whose worktree it would land, as that run stands now."""
    task_id: str | None = None
    task_title: str | None = None
    is_sent_back: bool = False
    """Whether its denial was given as Send back."""
    leaving_commits: list[str] | None = None
    """For an undo that moves the branch: the subjects of the commits that would leave it."""


@read("overview.request")
def describe(call: Call, args: OneRequest) -> Evidence:
    """One request, answered or not, with its landing's verdict or the commits that its undo takes off the branch."""
    call.host.pending_approvals()  # This lapses the requests that can no longer be acted on.
    request = approvals.get(call.db, args.request_id)
    evidence = Evidence(request=request)
    if request.kind == "landing":
        landing = landing_of(call, request.id)
        evidence.landing = landing_records.observe(call.host, landing)
        evidence.is_sent_back = approvals.is_sent_back(call.db, request.id)
        run = run_records.of_worktree(call.db, landing.workspace_id)
        if run:
            task = tasks.get(call.db, run.id)
            evidence.task_id = task.id
            evidence.task_title = task.title
            evidence.run = run_views.of(call.host, task)
    elif request.operation == "workspace.undo" and request.arguments.get("moveBranch"):
        evidence.leaving_commits = _leaving_commits(call, request)
    return evidence


def _leaving_commits(call: Call, undo: Approval) -> list[str] | None:
    workspace = call.find_workspace(undo.arguments.get("workspaceId") or undo.workspace_id)
    return undo_evidence.branch_move(call, workspace, undo.arguments["checkpointId"]).leaving


class SendBackArguments(OneRequest):
    reason: Annotated[str, at_most(4000)] = ""


def send_back(call: Call, args: SendBackArguments, listener_id: str | None) -> Answered:
    """`listener_id` is the worktree's hosted agent, which is woken unless a task's run does that."""
    request = approvals.get(call.db, args.request_id)
    landing = landing_of(call, request.id)
    run = _run_awaiting(call, landing.id)
    earlier = approvals.denied_landings(call.db, landing.workspace_id)
    unsent = [
        comment
        for comment in _waiting(call, landing.workspace_id)
        if not any(_carries(call, denial, comment) for denial in earlier)
    ]
    root = workspaces.get(call.db, landing.workspace_id).root
    moved = [notes.at_present_line(call.db, root, comment) for comment in unsent]
    paragraphs = [args.reason.strip(), *(_worded(call, landing.workspace_id, comment) for comment in moved)]
    reason = "\n\n".join(filter(None, paragraphs))
    if not reason and request.state == "pending":
        raise MoorageError(
            "INVALID_ARGUMENT",
            "There is nothing to send back: no reason, and no new comment. The request still waits.",
            "Give a reason or comment on a line, or deny it.",
        )
    answer = {"requestId": request.id, "approve": False, "choice": reason}
    call.host.call(call.caller, "approval.answer", answer)
    approvals.mark_sent_back(call.db, request.id)
    if run and run.agent_id:
        mark_delivered(call, request.id, run.agent_id)
    elif listener_id and not run:
        message = f"The person who reviews your work has sent it back:\n{reason}"
        with suppress(MoorageError):  # If it cannot be woken, the comments wait.
            call.host.call(call.caller, "agent.send", {"sessionId": listener_id, "message": message})
            mark_delivered(call, request.id, listener_id)
    return Answered(approval=approvals.get(call.db, request.id))


def mark_delivered(call: Call, request_id: str, session_id: str) -> None:
    """Record that this session has been given a denial, and so the comments that its reason holds."""
    denial = approvals.get(call.db, request_id)
    if denial.kind != "landing":
        return
    for comment in _waiting(call, str(denial.arguments.get("workspaceId"))):
        if _carries(call, denial, comment):
            notes.mark_delivered(call.db, comment.id, session_id)


def _waiting(call: Call, workspace_id: str) -> list[notes.ReviewComment]:
    return [each for each in notes.comments(call.db, workspace_id) if each.delivered_to is None]


def _carries(call: Call, denial: Approval, comment: notes.ReviewComment) -> bool:
    """Whether the denial's reason holds this comment, as `_worded` writes it."""
    if not denial.choice or comment.at > approvals.answered_at(call.db, denial.id):
        return False
    workspace_id = str(denial.arguments.get("workspaceId"))
    # A secret may have become known since the denial, which then holds the text as it was typed.
    texts = "|".join(
        re.escape(text.rstrip()) for text in (comment.text, _masked_text(call, workspace_id, comment))
    )
    pattern = rf"On {re.escape(comment.path)}, (removed )?line \d+:\n({texts})\s*(\n\n|\Z)"
    return re.search(pattern, denial.choice) is not None


def _masked_text(call: Call, workspace_id: str, comment: notes.ReviewComment) -> str:
    return call.host.secrets(workspaces.get(call.db, workspace_id)).mask(comment.text)


def _worded(call: Call, workspace_id: str, comment: notes.ReviewComment) -> str:
    about = notes.line_of(call.db, comment.id)
    kind = "removed line" if about and about.is_removed else "line"
    return f"On {comment.path}, {kind} {comment.line}:\n{_masked_text(call, workspace_id, comment)}"
