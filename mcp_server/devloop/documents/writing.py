"""Revising the PRD and the SDD. Pages that are not sent stay as they are."""

import json
from collections import Counter
from dataclasses import dataclass, field
from html import escape
from typing import Literal

from mcp_server.base import clock
from mcp_server.base.errors import MoorageError
from mcp_server.devloop import resets
from mcp_server.devloop.arguments import PageText
from mcp_server.devloop.documents import api_reference, history, pages, prd, sdd, site, units
from mcp_server.devloop.documents.pages import Page
from mcp_server.devloop.judge import ownership
from mcp_server.devloop.models import Diff, Source
from mcp_server.devloop.store.loops import Loop, read_text
from mcp_server.host.wire import excerpt
from mcp_server.workspaces.test_files import is_test

Doc = Literal["prd", "sdd"]

MAX_PAGES = 500


@dataclass
class Revision:
    """A document as it is, and as it would be."""

    doc: Doc
    stored: dict[str, str]
    before: dict[str, Page] = field(default_factory=dict)
    after: dict[str, Page] = field(default_factory=dict)
    designs: list[sdd.Design] = field(default_factory=list)
    problems: list[tuple[str, str]] = field(default_factory=list)


def stored_pages(loop: Loop, doc: Doc) -> dict[str, str]:
    folder = loop.folder / doc
    html_by_path = {
        path.relative_to(folder).as_posix(): read_text(path) or "" for path in sorted(folder.rglob("*.html"))
    }
    if html_by_path:
        return html_by_path
    lone = read_text(loop.folder / f"{doc}.html")
    if lone:
        return {"index.html": lone}
    return {}


def with_draft(loop: Loop, doc: Doc, sent: list[PageText]) -> dict[str, str]:
    """The draft's pages, overlaid with those just sent."""
    problems = []
    for page in sent:
        problem = pages.path_problem(page.path)
        if problem:
            problems.append((page.path, problem))
    whole = Counter(page.path for page in sent if page.html is not None)
    problems += [(path, "it was sent twice") for path, count in whole.items() if count > 1]
    if problems:
        raise history.refusal(doc.upper(), problems)
    draft: dict[str, str] = json.loads(loop.read(f"drafts/{doc}.json") or "{}")
    for page in sent:
        if page.html is None:
            draft[page.path] = patched(loop, doc, draft, page.path, page.old or "", page.new or "")
        else:
            draft[page.path] = page.html
    if len(draft) > MAX_PAGES:
        raise MoorageError("LIMIT_EXCEEDED", f"A document has at most {MAX_PAGES} pages.", "Join some.")
    return draft


def save_draft(loop: Loop, doc: Doc, draft: dict[str, str] | None) -> None:
    text = json.dumps(draft, ensure_ascii=False) if draft else None
    loop.write(f"drafts/{doc}.json", text)


def propose(loop: Loop, doc: Doc, changes: dict[str, str]) -> Revision:
    """Apply `changes`, in which an empty page is a removal, and check the result."""
    if doc == "sdd" and not loop.state.revisions.prd:
        raise MoorageError("INVALID_STATE", "There is no PRD to derive an SDD from.", "Write the PRD first.")
    revision = _read(loop, doc, changes)
    paths = {*revision.after, *(path for path, _ in revision.problems)}
    folded: dict[str, str] = {}
    for path in sorted({*paths, *revision.stored}):
        if folded.setdefault(path.casefold(), path) != path:
            revision.problems.append((path, f"it differs only in case from {folded[path.casefold()]}"))
    if doc == "prd":
        for path, page in revision.after.items():
            revision.problems += [(path, why) for why in prd.problems_of(page)]
        revision.problems += prd.missing_chapters(paths)
    else:
        revision.designs, problems = sdd.read(revision.after, loop.state.revisions.prd)
        revision.problems += [*problems, *api_reference.problems(loop, revision.designs)]
    return revision


def _read(loop: Loop, doc: Doc, changes: dict[str, str]) -> Revision:
    revision = Revision(doc, stored_pages(loop, doc))
    for path, html in {**revision.stored, **changes}.items():
        try:
            if html.strip():
                revision.after[path] = pages.parse(path, html, doc)
        except pages.Unreadable as problem:
            revision.problems.append((path, str(problem)))
    if not getattr(loop.state.revisions, doc):
        return revision
    for path, html in revision.stored.items():
        try:
            revision.before[path] = pages.parse(path, html, doc)
        except pages.Unreadable:  # It was damaged on disk, so its replacement counts as new.
            continue
    return revision


def commit(
    loop: Loop, revision: Revision, by: Source, summary: str | None, trigger: str | None = None
) -> Diff:
    """Store the revision, unless it changes nothing."""
    if revision.problems:
        raise history.refusal(revision.doc.upper(), revision.problems)
    added, changed, removed = pages.compare(revision.before, revision.after)
    diff = Diff(sections_added=added, sections_changed=changed, sections_removed=removed)
    summary = summary or f"Sections: {len(added)} added, {len(changed)} changed, {len(removed)} removed."
    if revision.doc == "sdd":
        _commit_sdd(loop, revision, diff, by, summary, trigger)
    elif diff != Diff():
        _commit_prd(loop, revision, diff, by, summary)
    return diff


def _commit_prd(loop: Loop, revision: Revision, diff: Diff, by: Source, summary: str) -> None:
    state = loop.state
    if state.feedback:
        trigger = "human_feedback"
    elif state.revisions.prd:
        trigger = "revision"
    else:
        trigger = "init"
    conflict = prd.marked_conflict(revision.after)
    history.record(loop, "prd", _publish(loop, revision, by, summary), diff, by, trigger, summary)
    step = next((step for step in state.steps if step.role == "pm" and step.holder), None)
    if step:
        # Feedback that came after the PM's brief was written still has to be taken in.
        state.feedback = state.feedback[step.feedback_seen :]
        step.feedback_seen = 0
    else:
        state.feedback = []
    state.has_conflict = conflict is not None
    resets.reopen(loop, "the PRD changed")
    if conflict:
        loop.escalate("prd_conflict", f"The PRD marks a conflict: {conflict}")


def _commit_sdd(
    loop: Loop, revision: Revision, diff: Diff, by: Source, summary: str, trigger: str | None
) -> None:
    state = loop.state
    answered_rev = max(state.designed_for, *(sdd.derived_from(page) or 0 for page in revision.after.values()))
    if any(
        step.role == "architect" and step.holder and step.prd_rev == state.revisions.prd
        for step in state.steps
    ):
        answered_rev = state.revisions.prd
    if diff == Diff() and answered_rev == state.designed_for:
        return
    for page in revision.after.values():
        page.article.attrs["data-derived-from"] = f"prd@rev{answered_rev}"
    state.designed_for = answered_rev
    state.named_tests = sorted(filter(is_test, sdd.named_paths(revision.after)))
    _assign_test_files(loop, revision)
    files = _publish(loop, revision, by, summary)
    diff.units_added, diff.units_changed, diff.units_removed = units.differences(loop, revision.designs)
    rev = history.record(loop, "sdd", files, diff, by, trigger or f"prd@rev{answered_rev}", summary)
    units.derive(loop, revision.designs, diff, rev)
    api_reference.note_missing_cases(loop)


def _assign_test_files(loop: Loop, revision: Revision) -> None:
    """Tests that are written keep their place, or they would be left behind and run no more."""
    state = loop.state
    designed = {design.id for design in revision.designs}
    tested = {
        unit_id for unit_id, work in state.work.items() if unit_id in designed and "tester" in work.written_by
    }
    state.test_files = {unit_id: file for unit_id, file in state.test_files.items() if unit_id in tested}
    for design in revision.designs:
        file = ownership.test_file_named_in(design.contract, state, design.id)
        is_free = file not in state.test_files.values()  # Two testers' work on one file would conflict.
        if file and is_free and design.id not in tested:
            state.test_files[design.id] = file


def _publish(loop: Loop, revision: Revision, by: Source, summary: str) -> dict[str, str]:
    """Write the files that differ, and return the whole site."""
    doc = revision.doc
    rev = getattr(loop.state.revisions, doc) + 1
    files = site.assets(revision.after, rev)
    for path, page in revision.after.items():
        before = revision.before.get(path)
        if before and pages.markup(before.article) == pages.markup(page.article):
            files[path] = revision.stored[path]
        else:
            article = pages.stamp(page, before, rev, f"{by}@{clock.now()}", summary)
            files[path] = site.wrap(page, article, doc, loop.project.name)
    for path in {*files, *revision.stored}:
        if loop.read(f"{doc}/{path}") != files.get(path):
            loop.write(f"{doc}/{path}", files.get(path))
    if (loop.folder / f"{doc}.html").exists():
        loop.change.moves[f"{doc}.html"] = f"history/{doc}-before-rev-{rev}.html"
    return files


def quote_in_prd(loop: Loop, heading: str, texts: list[str], by: Source = "system") -> None:
    """Add a requirement or feedback word for word.

    With `prd: "brief"` they are the whole PRD, which no rule of a site applies to.
    """
    rev = loop.state.revisions.prd + 1
    path = "index.html" if loop.state.prd == "brief" else "product/original-req.html"
    stored = stored_pages(loop, "prd").get(path)
    earlier = pages.parse(path, stored, "prd").article.inner_html if stored else ""
    sections = "".join(
        f'<section><h3>{escape(heading)}</h3><p class="verbatim">{escape(text)}</p></section>'
        for text in texts
    )
    revision = _read(loop, "prd", {path: f'<article data-doc="prd">{earlier}{sections}</article>'})
    commit(loop, revision, by, f"{heading}, as revision {rev}.")


def require_of_units(loop: Loop, text: str, unit_ids: list[str], by: Source) -> None:
    """Small feedback needs no pm and no architect: it joins these units' acceptance lists, which reopens them."""
    state = loop.state
    if (
        state.feedback
        or state.designed_for < state.revisions.prd
        or any(not step.unit_id for step in state.steps)
    ):
        raise MoorageError(
            "INVALID_STATE", "The loop's documents are being revised.", "Give the feedback without units."
        )
    for unit_id in unit_ids:
        loop.unit(unit_id)  # This refuses an unknown id.
    loop.units.l2_rounds = 0
    state.flaked = False
    loop.log("human_feedback", text, by=by)
    quote_in_prd(loop, "Feedback", [text], by)
    revision = propose(loop, "sdd", {})
    for page in revision.after.values():
        page.article.attrs["data-derived-from"] = f"prd@rev{state.revisions.prd}"
        for unit_id, section in sdd.unit_sections(page):
            listed = section.css_first("[data-acceptance]")
            if unit_id in unit_ids and listed:
                listed.inner_html = f"{listed.inner_html}<li>This overrides all above: {escape(text)}</li>"
    revision.designs, _ = sdd.read(revision.after, state.revisions.prd)
    commit(loop, revision, by, excerpt(text, 280), "human_feedback")


def article_of(path: str, html: str, doc: str) -> str:
    """A page as its author would send it: without the shell, the revision marks and the changelog."""
    try:
        return pages.markup(pages.parse(path, html, doc).article)
    except pages.Unreadable:
        return html


def patched(loop: Loop, doc: Doc, present: dict[str, str], path: str, old: str, new: str) -> str:
    """The page with `old` replaced. `present` holds the pages that are newer than the stored ones."""
    html = present.get(path) or article_of(path, stored_pages(loop, doc).get(path, ""), doc)
    # The host stores `>` and `&` escaped, whichever way the author wrote them.
    for before, after in ((old, new), (escape(old, quote=False), escape(new, quote=False))):
        if before and html.count(before) == 1:
            return html.replace(before, after)
    how_often = f"occurs {html.count(old)} times" if html else "is in no such page"
    raise history.refusal(
        doc.upper(), [(path, f"`old` must occur once, and {how_often}: see readDoc with article: true")]
    )
