"""What a person does with a loop's result: read its changes, compare two revisions of a document, land it."""

import difflib
import re
from html import unescape

from mcp_server.base.errors import MoorageError
from mcp_server.devloop.documents import history, writing
from mcp_server.devloop.engine import session
from mcp_server.devloop.results import Changes
from mcp_server.devloop.store.loops import Loop, read_text
from mcp_server.host.call import Call
from mcp_server.host.records import availability, workspaces
from mcp_server.vcs import diffs, refs
from mcp_server.vcs.combining import Strategy
from mcp_server.workspaces.changes import targets
from mcp_server.workspaces.landing import request


def code_changes(loop: Loop) -> Changes:
    state = loop.state
    title = (
        f"{state.root.branch} at {state.root.head[:10]}, {'shipped' if state.shipped else 'not shipped yet'}"
    )
    return Changes(title=title, patch=diffs.patch(session.repository(loop), state.base, state.root.head))


def document_changes(loop: Loop, doc: writing.Doc, earlier: int, later: int) -> Changes:
    """A diff of the pages' words, without their markup."""
    before, after = _words_by_page(loop, doc, earlier), _words_by_page(loop, doc, later)
    lines = []
    for path in sorted({*before, *after}):
        if changed := list(
            difflib.unified_diff(
                before.get(path, []), after.get(path, []), f"a/{path}", f"b/{path}", lineterm=""
            )
        ):
            lines += [f"diff --git a/{path} b/{path}", *changed]
    return Changes(
        title=f"The {doc.upper()}, from revision {earlier} to {later}",
        patch="".join(f"{line}\n" for line in lines),
    )


def _words_by_page(loop: Loop, doc: writing.Doc, rev: int) -> dict[str, list[str]]:
    if not 0 < rev <= (newest := getattr(loop.state.revisions, doc)):
        raise MoorageError(
            "NOT_FOUND", f"The {doc.upper()} has no revision {rev}.", f"Its newest is {newest}."
        )
    folder, found = loop.folder / history.SHELVES[doc].archive.format(rev), {}
    for file in folder.rglob("*.html"):
        path = file.relative_to(folder).as_posix()
        blocks = re.sub(
            r"</(?:p|li|h\d|tr|pre|aside|dd)>", "\n", writing.article_of(path, read_text(file) or "", doc)
        )
        found[path] = [
            line.rstrip()
            for line in unescape(re.sub(r"<[^>]*>", "", blocks.replace("</td>", " | "))).splitlines()
            if line.strip()
        ]
    return found


def land(call: Call, loop: Loop, target: str | None, strategy: Strategy | None) -> request.Landed:
    """Queue the very commit that passed L2."""
    root = loop.state.root
    if not loop.project.status.startswith("shipped"):
        raise MoorageError(
            "INVALID_STATE", f"The loop is {loop.project.status}.", "Land it once it has shipped."
        )
    if refs.commit_of(session.repository(loop), f"refs/heads/{root.branch}") not in (root.head, None):
        raise MoorageError(
            "INVALID_STATE",
            f"{root.branch} has commits that the loop has not tested.",
            f"Land those too, with `moorage land {root.branch}`.",
        )
    own = workspaces.find(call.db, root.workspace_id or "")
    workspace = (
        own
        if own and availability.observe(own).availability == "available"
        else workspaces.primary(call.db, loop.state.project_id)
    )
    message = f"{loop.project.name}\n\nDevLoop {loop.id}."
    arguments = request.LandArguments.model_validate(
        {"workspaceId": workspace.id, "strategy": strategy, "message": message}
    )
    as_loop = Call(call.host, call.caller, call.channel, call.opened or session.session_of(loop), call.entry)
    return request.enqueue(
        as_loop, workspace, root.branch, root.head, targets.of(call.db, workspace, target), arguments
    )
