"""The site around the articles: shell, menu and search. It works from disk, with no server and no network."""

import hashlib
import json
import posixpath
from functools import cache
from html import escape
from pathlib import Path
from string import Template
from urllib.parse import unquote

from mcp_server.devloop.documents.pages import Page, words
from mcp_server.host.wire import excerpt

ASSETS = Path(__file__).with_name("assets")


@cache
def _asset(name: str) -> str:
    return (ASSETS / name).read_text("utf-8")


def wrap(page: Page, article: str, doc: str, name: str) -> str:
    """A whole page. It says nothing of the others, so it changes only when its own article does."""
    heading = ""
    if not page.article.css_first("h1, h2"):
        heading = f"<h1>{escape(page.title)}</h1>"
    return Template(_asset("page.html")).substitute(
        title=escape(page.title),
        heading=heading,
        name=escape(name),
        doc=doc.upper(),
        path=escape(page.path),
        up="../" * page.path.count("/"),
        # An article cannot contain its own hash, so no script of its own can carry the nonce.
        nonce=hashlib.sha256(article.encode()).hexdigest()[:32],
        article=article,
    )


def _place_in_menu(path: str) -> tuple[int, str]:
    if path in CHAPTERS:
        return CHAPTERS.index(path), path
    return len(CHAPTERS), path


def assets(pages: dict[str, Page], rev: int) -> dict[str, str]:
    order = sorted(pages, key=_place_in_menu)
    index = json.dumps({"rev": rev, "pages": [_entry(pages[path]) for path in order]}, ensure_ascii=False)
    return {
        "assets/shell.css": _asset("shell.css"),
        "assets/shell.js": _asset("shell.js"),
        "assets/search-index.json": index + "\n",
        # A page opened from disk may load a script, but may not fetch JSON.
        "assets/search-index.js": f"window.SEARCH_INDEX = {index};\n",
    }


def broken_links(pages: dict[str, Page]) -> list[str]:
    broken = []
    for path, page in pages.items():
        for link in page.article.css("a[href]"):
            target = (link.attributes["href"] or "").partition("#")[0]
            is_own_page = target.endswith(".html") and ":" not in target
            if is_own_page and posixpath.normpath(f"{path}/../{unquote(target)}") not in pages:
                broken.append(f"{path} → {excerpt(target, 80)}")
    return broken


def _entry(page: Page) -> dict[str, object]:
    sections = []
    for name, node in page.sections.items():
        heading = node.css_first("h2, h3, h4")
        title = words(heading) if heading else name
        text = " ".join(node.text(separator=" ").split())
        has_unit = node.css_first("[data-unit-id]") is not None
        sections.append({"id": name, "title": title, "text": text, "hasUnit": has_unit})
    return {"path": page.path, "title": page.title, "sections": sections}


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
