"""What a PRD must hold: its chapters, each page's sections and kinds of content, and where a conflict is marked."""

import re

from mcp_server.devloop.documents.pages import Page, words
from mcp_server.devloop.documents.site import CHAPTERS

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


def missing_chapters(paths: set[str]) -> list[tuple[str, str]]:
    problems = [(path, "this chapter is missing") for path in CHAPTERS if path not in paths]
    if not any(re.fullmatch(r"prototype/proto-[^/]+\.html", path) for path in paths):
        problems.append(("prototype/proto-{view}.html", "at least one prototype is needed"))
    return problems


def problems_of(page: Page) -> list[str]:
    problems = []
    if not page.sections:
        problems.append("it has no <section>")
    for name, section in page.sections.items():
        lacking = [f"<{tag}>" for tag in ("h3", "p") if not any(map(words, section.css(tag)))]
        if lacking:
            problems.append(f"section #{name} needs {' and '.join(lacking)}, with text")
    absent = [kind for kind, selector in KINDS.items() if not page.article.css_first(selector)]
    held = len(KINDS) - len(absent)
    if held < KINDS_REQUIRED:
        problems.append(
            f"it has {held} of the 8 kinds of content and needs {KINDS_REQUIRED}; add from {', '.join(absent)}"
        )
    if page.article.css_first("aside[data-conflict]"):
        first = page.article.css_first("section, aside[data-conflict]")
        if page.path != "index.html":
            problems.append("<aside data-conflict> belongs only at the top of index.html")
        elif first and first.tag != "aside":
            problems.append("<aside data-conflict> must come before the first section")
    return problems


def marked_conflict(pages: dict[str, Page]) -> str | None:
    asides = pages["index.html"].article.css("aside[data-conflict]")
    return " ".join(words(aside) or "The PRD marks a conflict." for aside in asides) or None
