"""One page of a PRD or an SDD: its article, made inert, with the ids and revisions that the host keeps."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

import nh3
from selectolax.lexbor import LexborHTMLParser, LexborNode

from mcp_server.devloop.documents.contracts import normalise
from mcp_server.devloop.store.memory import slug

MAX_PAGE_BYTES = 1_000_000
MAX_DEPTH = 200

_PATH = re.compile(r"(?!assets/)(?:\w[\w-]{0,59}/){0,3}\w[\w.-]{0,59}\.html", re.IGNORECASE)
_TAG_OR_COMMENT = re.compile(
    r"""<!--(?:-?>|.*?(?:--!?>|\Z))
    | <(?:[!?]|/(?![a-z]))[^>]*+
    | <(/?)([a-z][^ \t\n\f\r/>]*+)
      (?: [ \t\n\f\r/]*+ [^ \t\n\f\r/>][^ \t\n\f\r/>=]*+
          (?: [ \t\n\f\r]*+ = [ \t\n\f\r]*+ (?: "[^"]*+"? | '[^']*+'? | [^ \t\n\f\r>]*+ ) )?+ )*+""",
    re.ASCII | re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
"""As a parser reads them: a quoted value may hold `<` and `>`. Only a tag has the groups, its slash and its name."""
_HOLDS_ONLY_TEXT = frozenset("iframe noembed noframes script style textarea title xmp".split())
_END_IS_OPTIONAL = frozenset("area br col dd dt hr img input li option p source td th tr wbr".split())
_SHAPES = frozenset(["circle", "ellipse", "line", "path", "polygon", "polyline", "rect", "stop", "use"])
_FORMATTING = frozenset("a b big code em font i nobr s small strike strong tt u".split())
_BLOCKS = frozenset(
    """address article aside blockquote button caption center dd details dialog dir div dl dt fieldset figcaption figure
    footer form h1 h2 h3 h4 h5 h6 header hgroup hr li listing main menu nav ol p pre search section summary table td
    th tr ul""".split()
)

_TAGS = nh3.ALLOWED_TAGS.union(
    _SHAPES,
    "section main tfoot label button input select option textarea fieldset legend meter progress".split(),
    "svg g defs marker text tspan title desc linearGradient radialGradient clipPath".split(),
)
_ATTRIBUTES = set(
    """id class style title lang dir role href src alt width height colspan rowspan scope align start open type value
    name for placeholder checked disabled selected min max datetime viewBox preserveAspectRatio x y x1 y1 x2 y2 cx cy
    r rx ry dx dy d points transform fill stroke opacity offset stop-color text-anchor dominant-baseline clip-path
    markerWidth markerHeight markerUnits refX refY orient""".split()
)


def _unless_a_link_to_data(_tag: str, name: str, value: str) -> str | None:
    """An attribute's value, or None to drop it. An image may be a `data:` URL, but a link may not."""
    if name == "href" and value.strip().lower().startswith("data:"):
        return None
    return value


_CLEANER = nh3.Cleaner(
    tags=set(_TAGS),
    attributes={"*": _ATTRIBUTES},
    generic_attribute_prefixes={"data-", "aria-", "stroke-", "fill-", "font-", "marker-"},
    url_schemes={"http", "https", "mailto", "data"},
    attribute_filter=_unless_a_link_to_data,
    link_rel=None,
)
"""An allow-list: what could run or redirect is not on it. The page's own policy forbids that too."""
_STAMPS = ("data-rev", "data-origin")


class Unreadable(Exception):
    """A page that cannot be checked any further."""


@dataclass
class Page:
    path: str
    article: LexborNode
    stamps: dict[str, tuple[str, str]]
    """Each section's revision and origin as they were read. The article itself no longer has them."""
    changelog: str
    was_active: bool
    stray_tags: list[str]
    """What its contracts hold that was read as markup, like the `<User>` of `List<User>`."""

    @property
    def sections(self) -> dict[str, LexborNode]:
        return {section.id or "": section for section in self.article.css("section")}

    @property
    def title(self) -> str:
        heading = self.article.css_first("h1") or self.article.css_first("h2")
        if heading and words(heading):
            return words(heading)
        if self.path == "index.html":
            return "Overview"
        return self.path.rpartition("/")[2].removesuffix(".html").replace("-", " ").capitalize()


def words(node: LexborNode) -> str:
    return " ".join(node.text().split())


def markup(node: LexborNode) -> str:
    # A parser drops one line break after <pre>, so with any left the text would change at every reading.
    return re.sub(r"(<(?:pre|textarea)\b[^<>]*>)\n+", r"\1", node.html or "")


def path_problem(path: str) -> str | None:
    if _PATH.fullmatch(path):
        return None
    return "a page's path is relative, like product/scope.html: letters, digits and hyphens, outside assets/"


def parse(path: str, html: str, doc: str) -> Page:
    """`html` is an article, or a whole page as the host stored it."""
    if len(html.encode()) > MAX_PAGE_BYTES:
        raise Unreadable("it is over the limit of 1 MB: split it into several pages")
    if _depth(html) > MAX_DEPTH:
        raise Unreadable(f"its elements are nested over {MAX_DEPTH} deep: close them")
    if _copied_characters(html) > 2 * len(html) + 10_000:
        raise Unreadable("it leaves tags such as <b> or <a> open across many paragraphs: close them")
    article = _only_article(html, doc)
    stray_tags = _tidy_contracts(article)
    was_active = _disarm(article)
    footers = article.css("footer[data-changelog]")
    changelog = "".join(markup(item) for footer in footers for item in footer.css("li"))
    for footer in reversed(footers):
        footer.remove()
    _name_sections(article)
    stamps = _take_stamps(article)
    return Page(path, article, stamps, changelog, was_active, stray_tags)


def _only_article(html: str, doc: str) -> LexborNode:
    tree = LexborHTMLParser(html.removeprefix("\ufeff"))
    parent = tree.css_first("body[data-page] main") or tree.body
    top = []
    if parent:
        top = [node for node in parent.iter(include_text=True) if _is_content(node)]
    if len(top) != 1 or top[0].tag != "article" or top[0].attributes.get("data-doc") != doc:
        raise Unreadable(f'the whole page must be one <article data-doc="{doc}">')
    return top[0]


def _is_content(node: LexborNode) -> bool:
    if node.is_text_node:
        return bool(node.text().strip())
    return node.is_element_node and node.tag != "script"


def _take_stamps(article: LexborNode) -> dict[str, tuple[str, str]]:
    """Remove each section's revision and origin, and give them by its id."""
    stamps = {}
    for node in [article, *article.css("section")]:
        rev, origin = (node.attributes.get(name) or "" for name in _STAMPS)
        if not rev.isdecimal():
            rev = "1"
        stamps[node.id or ""] = (rev, origin)
        for name in set(_STAMPS).intersection(node.attributes):
            del node.attrs[name]
    return stamps


def _tags(html: str) -> Iterator[re.Match[str]]:
    """The start and end tags, without those in a comment, in an attribute or in an element such as <textarea>."""
    open_drawings = 0  # Inside <svg> or <math>, a <style> or a <title> holds tags like any other element.
    position = 0
    while True:
        match = _TAG_OR_COMMENT.search(html, position)
        if match is None:
            return
        position = match.end()
        if not match[2]:
            continue
        yield match
        name = match[2].lower()
        is_end_tag = bool(match[1])
        if name in ("svg", "math"):
            open_drawings = max(0, open_drawings + (-1 if is_end_tag else 1))
        elif name in _HOLDS_ONLY_TEXT and not is_end_tag and not open_drawings:
            end = re.compile(rf"</{name}[ \t\n\f\r/>]", re.ASCII | re.IGNORECASE).search(html, position)
            if end:
                position = end.start()


def _depth(html: str) -> int:
    """An estimate, made first because the parser's time grows with the square of the depth."""
    opened: Counter[str] = Counter()
    depth = 0
    deepest = 0
    for match in _tags(html):
        name = match[2].lower()
        is_end_tag = bool(match[1])
        if name in _END_IS_OPTIONAL or name in _SHAPES or (is_end_tag and not opened[name]):
            continue
        step = -1 if is_end_tag else 1
        opened[name] += step
        depth += step
        deepest = max(deepest, depth)
    return deepest


def _copied_characters(html: str) -> int:
    """An estimate of what the parser adds: it copies each formatting tag that is still open into every later block."""
    open_lengths: dict[str, list[int]] = {name: [] for name in _FORMATTING}
    open_characters = 0
    copied = 0
    for match in _tags(html):
        name = match[2].lower()
        is_end_tag = bool(match[1])
        if name in _BLOCKS and not is_end_tag:
            copied += open_characters
        elif name in _FORMATTING and not is_end_tag:
            open_lengths[name].append(len(match[0]))
            open_characters += len(match[0])
        elif open_lengths.get(name):
            open_characters -= open_lengths[name].pop()
    return copied


def _tidy_contracts(article: LexborNode) -> list[str]:
    """Show each contract as the text that is hashed, and give the tags that it held."""
    tags = {str(node.tag) for node in article.css("pre[data-contract] *")}
    for block in reversed(article.css("pre[data-contract]")):
        block.inner_html = escape(normalise(block.text()))
    return sorted(tags - {"code", "span"})


def _disarm(article: LexborNode) -> bool:
    """Keep only what `_CLEANER` allows. Returns whether an element or an attribute went."""

    def size(node: LexborNode) -> int:
        return sum(1 + len(element.attributes) for element in node.css("*"))

    before = size(article)
    for name in list(article.attributes):
        if name not in ("id", "class", "lang") and not name.startswith("data-"):
            del article.attrs[name]
    article.inner_html = _CLEANER.clean(article.inner_html or "")
    return size(article) < before


def _name_sections(article: LexborNode) -> None:
    sections = article.css("section")
    given = {section.id for section in sections}
    taken: set[str] = set()
    count: Counter[str] = Counter()
    for section in sections:
        name = section.id
        if not name or name in taken:
            source = name or section.attributes.get("data-unit-id") or _heading_text(section)
            stem = slug(source) or "section"
            name = stem
            while name in taken or name in given:
                count[stem] += 1
                name = f"{stem}-{count[stem] + 1}"
            section.attrs["id"] = name
        taken.add(name)


def _heading_text(section: LexborNode) -> str:
    heading = section.css_first("h1, h2, h3, h4")
    return words(heading) if heading else ""


def stamp(page: Page, before: Page | None, rev: int, origin: str, summary: str) -> str:
    """The article to store. A section that has not changed keeps its revision; the others get this one."""
    old = {}
    if before:
        old = {name: markup(node) for name, node in before.sections.items()}
    # All are compared before any is stamped, since a section's markup includes that of those inside it.
    stamps = []
    for name, node in page.sections.items():
        if before and old.get(name) == markup(node):
            stamps.append((node, before.stamps[name]))
        else:
            stamps.append((node, (str(rev), origin)))
    for node, values in stamps:
        for name, value in zip(_STAMPS, values, strict=True):
            node.attrs[name] = value
    page.article.attrs["data-rev"] = str(max((int(values[0]) for _, values in stamps), default=rev))
    entries = f"<li>Revision {rev}: {escape(summary)}</li>"
    if before:
        entries += before.changelog
    body = markup(page.article).removesuffix("</article>")
    return f"{body}<footer data-changelog><ul>{entries}</ul></footer></article>"


def compare(before: dict[str, Page], after: dict[str, Page]) -> tuple[list[str], list[str], list[str]]:
    """The sections added, changed and removed, as `page#id`. A change outside any section names its page."""
    old = _by_section(before)
    new = _by_section(after)
    added = [name for name in new if name not in old]
    changed = [name for name in new if name in old and old[name] != new[name]]
    removed = [name for name in old if name not in new]
    named = {name.partition("#")[0] for name in (*added, *changed, *removed)}
    for path in sorted({*before, *after} - named):
        if path not in before:
            added.append(path)
        elif path not in after:
            removed.append(path)
        elif before[path].article.inner_html != after[path].article.inner_html:
            changed.append(path)
    return added, changed, removed


def _by_section(pages: dict[str, Page]) -> dict[str, str]:
    return {
        f"{path}#{name}": markup(node) for path, page in pages.items() for name, node in page.sections.items()
    }
