"""Starting a landing's worker: when it is asked for, and again when a person has approved it."""

from dataclasses import replace

from mcp_server.activities import workers
from mcp_server.base import locks
from mcp_server.base.database import new_id
from mcp_server.host.call import Call
from mcp_server.host.records import approvals, availability, bindings, runs, sessions, workspaces
from mcp_server.host.records.sessions import Session
from mcp_server.workspaces import landing_records
from mcp_server.workspaces.landing_records import Landing


def start_worker(call: Call, activity_id: str, session: Session, landing: Landing) -> None:
    verb = "check" if landing.check_only else "land"
    if landing.route:
        verb = "pull request for"
    try:
        workers.start(call, activity_id, "landing", session, session.id, name=f"{verb} {landing.branch}")
    except BaseException:
        bindings.close(call.db, session.id)
        raise


def resume_if_approved(call: Call, landing_id: str) -> None:
    """Whoever sees the approval first does this, so an answer whose command was killed still counts."""
    host = call.host
    if not _is_approved(call, landing_records.get(host.db, landing_id)):
        return
    with locks.hold(host.lock("landing-request", landing_id)):
        landing = landing_records.get(host.db, landing_id)
        if not _is_approved(call, landing):
            return
        earlier = sessions.get(host.db, landing.session_id or "")
        parent = sessions.find(host.db, earlier.parent_session_id or "")
        grant = runs.get(host.db, earlier.run_id).grant
        workspace = workspaces.get(host.db, landing.workspace_id)
        if availability.observe(workspace).availability != "available":
            workspace = workspaces.primary(host.db, landing.project_id)
        activity_id = new_id("act")
        with workers.launching(host, activity_id):
            session = host.open_session(workspace, "landing", grant, parent=parent, shared=True)
            _note_approval(call, landing, activity_id, session)
            # It belongs to no session or activity of the approver's, so that their end does not stop it.
            as_nobodys = Call(host, replace(call.caller, activity_id=None), call.channel, None)
            start_worker(as_nobodys, activity_id, session, landing)


def _is_approved(call: Call, landing: Landing) -> bool:
    return landing.state == "held" and approvals.get(call.db, landing.request_id or "").state == "approved"


def _note_approval(call: Call, landing: Landing, activity_id: str, session: Session) -> None:
    with call.db.transaction():
        approvals.use(call.db, landing.request_id or "")
        landing_records.change(
            call.db,
            landing.id,
            state="queued",
            steps=[],
            worker_id=activity_id,
            session_id=session.id,
            is_aside=landing.check_only,
            needs_person=False,
            approved_facts=[*(landing.approved_facts or ()), *(landing.asked_facts or ())],
        )
