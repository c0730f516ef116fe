"""What a person does with a loop's result: read its changes, compare two revisions of a document, land it."""

import difflib
import re
from dataclasses import replace
from html import unescape
from pathlib import Path

from selectolax.lexbor import LexborHTMLParser

from mcp_server.base.errors import MoorageError
from mcp_server.devloop import landed, landing_check
from mcp_server.devloop.documents import history, writing
from mcp_server.devloop.engine import session
from mcp_server.devloop.results import Changes
from mcp_server.devloop.store import loops, progress
from mcp_server.devloop.store.loops import Loop, read_text
from mcp_server.host.call import Call
from mcp_server.host.records import availability, workspaces
from mcp_server.vcs import diffs, objects, refs
from mcp_server.vcs.combining import Strategy
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.landing import proposal, request
from mcp_server.workspaces.landing_records import LandingView


def code_changes(loop: Loop) -> Changes:
    state = loop.state
    stage = "shipped" if state.shipped else "not shipped yet"
    title = f"{state.root.branch} at {state.root.head[:10]}, {stage}"
    return Changes(title=title, patch=diffs.patch(session.repository(loop), state.base, state.root.head))


def document_changes(loop: Loop, doc: writing.Doc, earlier: int, later: int) -> Changes:
    """A diff of the pages' words and attributes, without their tags."""
    before = _words_by_page(loop, doc, earlier)
    after = _words_by_page(loop, doc, later)
    lines = []
    for path in sorted({*before, *after}):
        old = before.get(path, [])
        new = after.get(path, [])
        changed = list(difflib.unified_diff(old, new, f"a/{path}", f"b/{path}", lineterm=""))
        if changed:
            lines += [f"diff --git a/{path} b/{path}", *changed]
    return Changes(
        title=f"The {doc.upper()}, from revision {earlier} to {later}",
        patch="".join(f"{line}\n" for line in lines),
    )


def _words_by_page(loop: Loop, doc: writing.Doc, rev: int) -> dict[str, list[str]]:
    newest = getattr(loop.state.revisions, doc)
    if not 0 < rev <= newest:
        raise MoorageError(
            "NOT_FOUND", f"The {doc.upper()} has no revision {rev}.", f"Its newest is {newest}."
        )
    folder = loop.folder / history.SHELVES[doc].archive.format(rev)
    lines_by_page = {}
    for file in folder.rglob("*.html"):
        path = file.relative_to(folder).as_posix()
        lines_by_page[path] = _lines_of_text(writing.article_of(path, read_text(file) or "", doc))
    return lines_by_page


def _lines_of_text(html: str) -> list[str]:
    """A line for each block, with bars between a table's cells."""
    html = _with_attributes_as_text(html)
    blocks = re.sub(r"</(?:p|li|h\d|tr|pre|aside|dd)>", "\n", html).replace("</td>", " | ")
    text = unescape(re.sub(r"<[^>]*>", "", blocks))
    return [line.rstrip() for line in text.splitlines() if line.strip()]


def _with_attributes_as_text(html: str) -> str:
    """Each attribute becomes `[name: value]` before its element: in the line for a link, or else on its own."""
    tree = LexborHTMLParser(html)
    for node in tree.css("body *"):
        ending = " " if node.tag in ("a", "code", "img", "span", "td", "th") else "\n"
        for name, value in node.attributes.items():
            node.insert_before(f"[{name.removeprefix('data-')}: {value or ''}]{ending}")
            del node.attrs[name]
    return tree.html or ""


def land(call: Call, loop: Loop, target: str | None, strategy: Strategy | None) -> request.Landed:
    """Queue the very commit that passed L2, by default to be squashed under the loop's name."""
    root = loop.state.root
    if not loop.project.status.startswith("shipped"):
        raise MoorageError(
            "INVALID_STATE", f"The loop is {loop.project.status}.", "Land it once it has shipped."
        )
    landed_on = landed.target_of(loop)
    if loop.is_closed and landed_on and target in (None, landed_on):
        raise MoorageError(
            "INVALID_STATE",
            f"The loop has landed on {landed_on} already.",
            "To land it on another branch too, name that target.",
        )
    untested = landed.note_on_later_commits(loop)
    if refs.commit_of(session.repository(loop), f"refs/heads/{root.branch}") not in (root.head, None):
        raise MoorageError(
            "INVALID_STATE",
            f"{root.branch} has left {root.head[:10]}, which the loop tested. {untested or ''}".strip(),
            f"To land the branch as it is, under the project's check alone, run `moorage land {root.branch}`.",
        )
    primary = workspaces.primary(call.db, loop.state.project_id)
    _begin_an_unborn_branch(loop, primary.root, target)
    workspace = workspaces.find(call.db, root.workspace_id or "")
    if not workspace or availability.observe(workspace).availability != "available":
        workspace = primary
    message = f"{loop.project.name}\n\nDevLoop {loop.id}."
    arguments = proposal.LandArguments.model_validate(
        {"workspaceId": workspace.id, "target": target, "strategy": strategy or "squash", "message": message}
    )
    in_force = project_settings.in_force(call.db, primary)
    settings = landing_check.settings_for(loop, in_force.settings)
    as_loop = Call(call.host, call.caller, call.channel, call.opened or session.session_of(loop), call.entry)
    proposed = proposal.of_commit(
        as_loop, workspace, root.branch, root.head, replace(in_force, settings=settings.candidate), arguments
    )
    proposed = replace(proposed, targets_settings=settings.target, projects_settings=in_force.settings)
    if untested:
        proposed = replace(proposed, note=f"{untested} That work is left out.")
    queued = request.enqueue(as_loop, proposed, arguments)
    _log_request(call, loop.id, queued.landing)
    return queued


def _begin_an_unborn_branch(loop: Loop, repository: Path, target: str | None) -> None:
    """A repository with no commit has no branch to land on. It gets the empty commit that the loop began from."""
    ref = refs.head(repository)
    if ref is None or refs.commit_of(repository, ref) or target not in (None, refs.short(ref)):
        return
    if objects.tree_of(repository, loop.state.base) == objects.empty_tree(repository):
        refs.create(repository, ref, loop.state.base, f"the start of {loop.id}")


def _log_request(call: Call, loop_id: str, landing: LandingView) -> None:
    with loops.editing(call.host, loop_id) as loop:
        if loop.state.landing_asked == landing.id:  # A repeated call joins the landing that it began.
            return
        loop.state.landing_asked = landing.id
        summary = f"It was sent to the landing queue of {landing.target}."
        loop.log("landing_requested", summary, f"landing/{landing.id}", by=progress.source_of_caller(call))
