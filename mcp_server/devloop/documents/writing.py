"""Revising the PRD and the SDD, and what a PRD must hold. Pages that are not sent stay as they are."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from html import escape
from typing import Literal

from mcp_server.base import clock
from mcp_server.base.errors import MoorageError
from mcp_server.devloop import resets
from mcp_server.devloop.arguments import PageText
from mcp_server.devloop.documents import api_reference, history, pages, sdd, site, units
from mcp_server.devloop.documents.pages import Page, words
from mcp_server.devloop.documents.site import CHAPTERS
from mcp_server.devloop.models import Diff, Source
from mcp_server.devloop.store.loops import Loop, read_text
from mcp_server.host.wire import excerpt
from mcp_server.workspaces.checking.test_files import is_test

KINDS = {
    "<table>": "table",
    "<ul>": "ul, ol, dl",
    "<svg>": "svg",
    "<code>": "pre, code",
    "<figure>": "img, figure, picture",
    "<details>": "details, button, input, select, textarea, form, dialog",
    "<aside>": "aside, blockquote, q, .callout",
    "<a href>": "a[href]",
}
"""The kinds of content, each under the name of its plainest example."""
KINDS_REQUIRED = 4


def _missing_chapters(paths: set[str]) -> list[tuple[str, str]]:
    problems = [(path, "this chapter is missing") for path in CHAPTERS if path not in paths]
    if not any(re.fullmatch(r"prototype/proto-[^/]+\.html", path) for path in paths):
        problems.append(("prototype/proto-{view}.html", "at least one prototype is needed"))
    return problems


def _prd_problems(page: Page) -> list[str]:
    found = [] if page.sections else ["it has no <section>"]
    for name, section in page.sections.items():
        if lacking := [f"<{tag}>" for tag in ("h3", "p") if not any(map(words, section.css(tag)))]:
            found.append(f"section #{name} needs {' and '.join(lacking)}, with text")
    absent = [kind for kind, selector in KINDS.items() if not page.article.css_first(selector)]
    if (held := len(KINDS) - len(absent)) < KINDS_REQUIRED:
        found.append(
            f"it has {held} of the 8 kinds of content and needs {KINDS_REQUIRED}; add from {', '.join(absent)}"
        )
    if page.article.css_first("aside[data-conflict]"):
        first = page.article.css_first("section, aside[data-conflict]")
        if page.path != "index.html":
            found.append("<aside data-conflict> belongs only at the top of index.html")
        elif first and first.tag != "aside":
            found.append("<aside data-conflict> must come before the first section")
    return found


def _marked_conflict(pages: dict[str, Page]) -> str | None:
    asides = pages["index.html"].article.css("aside[data-conflict]")
    return " ".join(words(aside) or "The PRD marks a conflict." for aside in asides) or None


def plain_section(heading: str, text: str) -> str:
    """A person's own words, as a section of a brief PRD."""
    return f'<section><h3>{escape(heading)}</h3><p class="verbatim">{escape(text)}</p></section>'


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
    found = {
        path.relative_to(folder).as_posix(): read_text(path) or "" for path in sorted(folder.rglob("*.html"))
    }
    lone = None if found else read_text(loop.folder / f"{doc}.html")
    return {"index.html": lone} if lone else found


def with_draft(loop: Loop, doc: Doc, sent: list[PageText]) -> dict[str, str]:
    """The draft's pages, overlaid with those just sent."""
    problems = [(page.path, problem) for page in sent if (problem := pages.path_problem(page.path))]
    whole = Counter(page.path for page in sent if page.html is not None)
    problems += [(path, "it was sent twice") for path, count in whole.items() if count > 1]
    if problems:
        raise history.refusal(doc.upper(), problems)
    draft: dict[str, str] = json.loads(loop.read(f"drafts/{doc}.json") or "{}")
    for page in sent:
        draft[page.path] = (
            patched(loop, doc, draft, page.path, page.old or "", page.new or "")
            if page.html is None
            else page.html
        )
    if len(draft) > MAX_PAGES:
        raise MoorageError("LIMIT_EXCEEDED", f"A document has at most {MAX_PAGES} pages.", "Join some.")
    return draft


def save_draft(loop: Loop, doc: Doc, draft: dict[str, str] | None) -> None:
    loop.write(f"drafts/{doc}.json", json.dumps(draft, ensure_ascii=False) if draft else None)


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
        revision.problems += [
            (path, why) for path, page in revision.after.items() for why in _prd_problems(page)
        ]
        revision.problems += _missing_chapters(paths)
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
    for path, html in revision.stored.items() if getattr(loop.state.revisions, doc) else ():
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
    trigger = "human_feedback" if state.feedback else "revision" if state.revisions.prd else "init"
    conflict = _marked_conflict(revision.after)
    history.record(loop, "prd", _publish(loop, revision, by, summary), diff, by, trigger, summary)
    # Feedback that came after the PM's brief was written still has to be taken in.
    step = next((step for step in state.steps if step.role == "pm" and step.holder), None)
    state.feedback = state.feedback[step.feedback_seen :] if step else []
    if step:
        step.feedback_seen = 0
    state.has_conflict = conflict is not None
    resets.reopen(loop, "the PRD changed")
    if conflict:
        loop.escalate("prd_conflict", f"The PRD marks a conflict: {conflict}")


def _commit_sdd(
    loop: Loop, revision: Revision, diff: Diff, by: Source, summary: str, trigger: str | None
) -> None:
    state = loop.state
    answers = max(state.designed_for, *(sdd.derived_from(page) or 0 for page in revision.after.values()))
    if any(
        step.role == "architect" and step.holder and step.prd_rev == state.revisions.prd
        for step in state.steps
    ):
        answers = state.revisions.prd
    if diff == Diff() and answers == state.designed_for:
        return
    for page in revision.after.values():
        page.article.attrs["data-derived-from"] = f"prd@rev{answers}"
    state.designed_for = answers
    state.named_tests = sorted(filter(is_test, sdd.named_paths(revision.after)))
    files = _publish(loop, revision, by, summary)
    diff.units_added, diff.units_changed, diff.units_removed = units.differences(loop, revision.designs)
    rev = history.record(loop, "sdd", files, diff, by, trigger or f"prd@rev{answers}", summary)
    units.derive(loop, revision.designs, diff, rev)
    api_reference.note_missing_cases(loop)


def _publish(loop: Loop, revision: Revision, by: Source, summary: str) -> dict[str, str]:
    """Write the files that differ, and return the whole site."""
    doc, rev = revision.doc, getattr(loop.state.revisions, revision.doc) + 1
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


def quote_in_prd(loop: Loop, heading: str, texts: list[str]) -> None:
    """Add a person's own words. With `prd: "brief"` they are the whole PRD, which no rule of a site applies to."""
    rev, path = (
        loop.state.revisions.prd + 1,
        "index.html" if loop.state.prd == "brief" else "product/original-req.html",
    )
    stored = stored_pages(loop, "prd").get(path)
    earlier = pages.parse(path, stored, "prd").article.inner_html if stored else ""
    sections = "".join(plain_section(heading, text) for text in texts)
    revision = _read(loop, "prd", {path: f'<article data-doc="prd">{earlier}{sections}</article>'})
    commit(loop, revision, "human", f"{heading}, as revision {rev}.")


def require_of_units(loop: Loop, text: str, unit_ids: list[str]) -> None:
    """Small feedback needs no pm and no architect: it joins these units' acceptance lists, which reopens them."""
    state = loop.state
    if (
        state.feedback
        or state.designed_for < state.revisions.prd
        or any(not each.unit_id for each in state.steps)
    ):
        raise MoorageError(
            "INVALID_STATE", "The loop's documents are being revised.", "Give the feedback without units."
        )
    for unit_id in unit_ids:
        loop.unit(unit_id)
    loop.units.l2_rounds, state.flaked = 0, False
    loop.log("human_feedback", text, by="human")
    quote_in_prd(loop, "Feedback", [text])
    revision = propose(loop, "sdd", {})
    for page in revision.after.values():
        page.article.attrs["data-derived-from"] = f"prd@rev{state.revisions.prd}"
        for unit_id, section in sdd.unit_sections(page):
            if unit_id in unit_ids and (listed := section.css_first("[data-acceptance]")):
                listed.inner_html = f"{listed.inner_html}<li>This overrides all above: {escape(text)}</li>"
    revision.designs, _ = sdd.read(revision.after, state.revisions.prd)
    commit(loop, revision, "human", excerpt(text, 280), "human_feedback")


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
    found = f"occurs {html.count(old)} times" if html else "is in no such page"
    raise history.refusal(
        doc.upper(), [(path, f"`old` must occur once, and {found}: see readDoc with article: true")]
    )
