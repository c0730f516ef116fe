"""A landing that has passed and waits for a person: the request that shows them the evidence."""

import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import approvals, availability, sessions, workspaces
from mcp_server.host.wire import printable
from mcp_server.vcs import diffs, refs
from mcp_server.workspaces import landing_records, verdict
from mcp_server.workspaces.changes import targets
from mcp_server.workspaces.changes.own_commits import OwnCommits
from mcp_server.workspaces.changes.targets import Target
from mcp_server.workspaces.forge.pull_requests import Route
from mcp_server.workspaces.landing import proposal, terms
from mcp_server.workspaces.landing.weighing import Weighed
from mcp_server.workspaces.landing_records import Landing

FILES_SHOWN = 40


def is_due(landing: Landing, weighed: Weighed) -> bool:
    """Whether a person must be asked before it lands."""
    if landing.needs_person:
        return True
    return not landing.accepts_concerns and not weighed.facts.issubset(landing.approved_facts or ())


def hold(
    host: Host, landing: Landing, target: Target, own: OwnCommits, candidate: str, weighed: Weighed
) -> None:
    workspace = workspaces.get(host.db, landing.workspace_id)
    root = workspaces.primary(host.db, landing.project_id).root
    hide = host.secrets(workspace).hide
    lines = [_headline(landing, weighed.verdict), f"In {root}", *verdict.lines(weighed.verdict)]
    if landing.verdict and not weighed.verdict.tests and not weighed.verdict.report_problem:
        lines.append(verdict.NO_REPORT)
    lines += _commits(landing, target, own, hide)
    lines += _files(root, target.tip, candidate)
    if landing.push:
        lines += proposal.what_a_push_sends(root, target, hide)
    if landing.route:
        lines.append(Route.model_validate(landing.route).sentence)
    summary = hide(printable("\n".join(lines)))
    arguments: dict[str, object] = {
        "landingId": landing.id,
        "workspaceId": workspace.id,
        "target": target.name,
        "onto": target.tip,
        "candidate": candidate,
    }
    ref = "HEAD" if landing.branch == "HEAD" else f"refs/heads/{landing.branch}"
    if ref == "HEAD" or refs.commit_of(root, ref):  # A loop lands its commit even when its branch has gone.
        arguments |= {"ref": ref, "expectedHead": landing.head}
    if landing.push:
        arguments["destination"] = refs.digest_of_destination(root, target.name)
    if landing.route:
        arguments["pr"] = True
    session = sessions.get(host.db, landing.session_id or "")
    with host.db.transaction(durable=True):
        request = approvals.for_landing(host.db, session, arguments, summary)
        landing_records.change(
            host.db,
            landing.id,
            state="held",
            request_id=request.id,
            asked_facts=sorted(weighed.facts),
            approved_tip=target.tip if landing.push else None,
        )
    host.announce("request", request.id)


def has_another_target(host: Host, landing: Landing) -> bool:
    """Whether its target has gone, or has passed to another branch, as when its parent has landed."""
    workspace = workspaces.get(host.db, landing.workspace_id)
    if availability.observe(workspace).availability != "available":
        return False
    asked = terms.of(host.db, landing.id)
    if asked and asked.is_target_named:
        return not refs.branches(workspace.root).has(landing.target)
    return targets.of(host.db, workspace).name != landing.target


def lapse_those_for_another_target(host: Host, project_id: str) -> None:
    for landing in landing_records.held(host.db, project_id):
        request = approvals.get(host.db, landing.request_id or "")
        with suppress(MoorageError, OSError, sqlite3.OperationalError):  # Its approval asks this again.
            if request.state == "pending" and has_another_target(host, landing):
                approvals.lapse(host.db, request.id)


def _commits(landing: Landing, target: Target, own: OwnCommits, hide: Callable[[str], str]) -> list[str]:
    heading = "Commits:" if landing.route else f"Commits, by {landing.strategy}:"
    lines = [heading, *proposal.listed(own.commits, hide)]
    if landing.message and not landing.route and landing.strategy != "rebase":
        lines.append(f"Message: {verdict.on_one_line(landing.message)}")
    if left_out := proposal.note_on_left_out(own, target, hide):
        lines.append(left_out)
    return lines


def _headline(landing: Landing, shown: verdict.Verdict) -> str:
    question = f"Land {landing.branch} on {landing.target}"
    if landing.route:
        question = f"Push {landing.branch}, for a pull request against {landing.target}"
    if landing.push:
        question += ", and push that"
    if landing.verdict is None:
        return f"{question}? No check ran."
    count = len(shown.concerns or ())
    if not count:
        return f"{question}? It has passed the check."
    concerns = "1 concern" if count == 1 else f"{count} concerns"
    return f"{question}? It has passed the check, with {concerns}."


def _files(root: Path, tip: str, candidate: str) -> list[str]:
    changes = diffs.files(root, tip, candidate)
    added = sum(change.added for change in changes)
    removed = sum(change.removed for change in changes)
    lines = [f"Files: {len(changes):,} (+{added:,} -{removed:,})"]
    for change in changes[:FILES_SHOWN]:
        path = verdict.on_one_line(change.path)
        lines.append(f"  {change.status} {path} (+{change.added} -{change.removed})")
    if len(changes) > FILES_SHOWN:
        lines.append(f"  and {len(changes) - FILES_SHOWN:,} more, which `moorage diff` shows")
    return lines
