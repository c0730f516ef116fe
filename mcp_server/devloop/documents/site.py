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
    return Template(_asset("page.html")).substitute(
        title=escape(page.title),
        heading="" if page.article.css_first("h1, h2") else f"<h1>{escape(page.title)}</h1>",
        name=escape(name),
        doc=doc.upper(),
        path=escape(page.path),
        up="../" * page.path.count("/"),
        # An article cannot contain its own hash, so no script of its own can carry the nonce.
        nonce=hashlib.sha256(article.encode()).hexdigest()[:32],
        article=article,
    )


def assets(pages: dict[str, Page], rev: int) -> dict[str, str]:
    order = sorted(
        pages, key=lambda path: (CHAPTERS.index(path) if path in CHAPTERS else len(CHAPTERS), path)
    )
    index = json.dumps({"rev": rev, "pages": [_entry(pages[path]) for path in order]}, ensure_ascii=False)
    return {
        "assets/shell.css": _asset("shell.css"),
        "assets/shell.js": _asset("shell.js"),
        "assets/search-index.json": index + "\n",
        # A page opened from disk may load a script, but may not fetch JSON.
        "assets/search-index.js": f"window.SEARCH_INDEX = {index};\n",
    }


def broken_links(pages: dict[str, Page]) -> list[str]:
    return [
        f"{path} → {excerpt(target, 80)}"
        for path, page in pages.items()
        for link in page.article.css("a[href]")
        if (target := (link.attributes["href"] or "").partition("#")[0]).endswith(".html")
        if ":" not in target and posixpath.normpath(f"{path}/../{unquote(target)}") not in pages
    ]


def _entry(page: Page) -> dict[str, object]:
    sections = [
        {
            "id": name,
            "title": words(heading) if (heading := node.css_first("h2, h3, h4")) else name,
            "text": " ".join(node.text(separator=" ").split()),
            "hasUnit": node.css_first("[data-unit-id]") is not None,
        }
        for name, node in page.sections.items()
    ]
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
