"""What a PRD site must hold."""

import re
from html import escape

from mcp_server.devloop.documents.pages import Page, words

CHAPTERS = (
    "index.html",
    "reading-guide.html",
    "product/background.html",
    "product/personas.html",
    "product/original-req.html",
    "product/scope.html",
    "product/success-metrics.html",
    "product/glossary.html",
    "feature/feature-tree.html",
    "flow/user-flows.html",
)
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


def missing(paths: set[str]) -> list[tuple[str, str]]:
    problems = [(path, "this chapter is missing") for path in CHAPTERS if path not in paths]
    if not any(re.fullmatch(r"prototype/proto-[^/]+\.html", path) for path in paths):
        problems.append(("prototype/proto-{view}.html", "at least one prototype is needed"))
    return problems


def problems(page: Page) -> list[str]:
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


def conflict(pages: dict[str, Page]) -> str | None:
    asides = pages["index.html"].article.css("aside[data-conflict]")
    return " ".join(words(aside) or "The PRD marks a conflict." for aside in asides) or None


def plain_section(heading: str, text: str) -> str:
    """A person's own words, as a section of a brief PRD."""
    return f'<section><h3>{escape(heading)}</h3><p class="verbatim">{escape(text)}</p></section>'
