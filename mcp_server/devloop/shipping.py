"""What a person does with a loop's result: read its changes, compare two revisions of a document, land it."""

import difflib
import re
from dataclasses import replace
from html import unescape

from selectolax.lexbor import LexborHTMLParser

from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.devloop.documents import history, writing
from mcp_server.devloop.engine import session, test_runs
from mcp_server.devloop.judge import existing_tests
from mcp_server.devloop.judge.ownership import tests_path
from mcp_server.devloop.judge.verdicts import Baseline
from mcp_server.devloop.results import Changes
from mcp_server.devloop.store.loops import Loop, read_text
from mcp_server.host.call import Call
from mcp_server.host.records import availability, workspaces
from mcp_server.vcs import diffs, refs
from mcp_server.vcs.combining import Strategy
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.landing import proposal, request
from mcp_server.workspaces.settings import RepositorySettings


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
    workspace = workspaces.find(call.db, root.workspace_id or "")
    if not workspace or availability.observe(workspace).availability != "available":
        workspace = workspaces.primary(call.db, loop.state.project_id)
    message = f"{loop.project.name}\n\nDevLoop {loop.id}."
    arguments = proposal.LandArguments.model_validate(
        {"workspaceId": workspace.id, "target": target, "strategy": strategy, "message": message}
    )
    in_force = project_settings.in_force(call.db, workspaces.primary(call.db, loop.state.project_id))
    projects_own = in_force.settings
    in_force = replace(in_force, settings=_with_own_commands(loop, projects_own))
    as_loop = Call(call.host, call.caller, call.channel, call.opened or session.session_of(loop), call.entry)
    proposed = proposal.of_commit(as_loop, workspace, root.branch, root.head, in_force, arguments)
    return request.enqueue(as_loop, replace(proposed, targets_settings=projects_own), arguments)


def _with_own_commands(loop: Loop, settings: RepositorySettings) -> RepositorySettings:
    """The project's settings, with a check that also runs the loop's tests. The target may have broken those."""
    commands = loop.state.commands
    reports = f"/tmp/moorage-{new_id('reports')}"
    placeholders = {"junit": f"{reports}/junit.xml"}
    checks = [settings.check]
    for unit in loop.units.units:
        of_unit = {**placeholders, "unit": unit.id, "tests": tests_path(loop.state, unit.id)}
        checks.append(existing_tests.fill(commands.test, of_unit))
    baseline = loop.load(test_runs.BASELINE, Baseline)
    # An exit code says nothing of a suite that failed before the loop began.
    if commands.regression and not settings.check and (baseline is None or baseline.exited_cleanly):
        checks.append(existing_tests.fill(commands.regression, placeholders))
    preamble = f"export DEVLOOP_JUNIT={reports}/junit.xml DEVLOOP_DATA={reports}/data; trap 'rm -rf {reports}' EXIT\n"
    fresh_folders = f'rm -rf {reports}; mkdir -m 700 {reports} "$DEVLOOP_DATA"; '
    check = preamble + "\n".join(
        f"{fresh_folders}(\n{command}\n)" for command in dict.fromkeys(checks) if command
    )
    land = settings.land.model_copy(
        update={"environment": settings.land.environment or loop.state.environment or ""}
    )
    setup = _one_after_another([settings.setup, commands.setup or ""])
    return settings.model_copy(update={"check": check, "setup": setup, "land": land})


def _one_after_another(commands: list[str]) -> str:
    """A script that ends at the first of the commands to fail."""
    distinct = dict.fromkeys(filter(None, commands))
    return "\n".join(f"(\n{command}\n) || exit" for command in distinct)
