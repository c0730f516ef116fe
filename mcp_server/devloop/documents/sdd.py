"""What an SDD must hold, and the units that it defines."""

import re
from dataclasses import dataclass

from selectolax.lexbor import LexborNode

from mcp_server.devloop.documents import contracts
from mcp_server.devloop.documents.pages import Page, words
from mcp_server.devloop.models import UNIT_ID
from mcp_server.devloop.rules import graph_problems

MAX_UNITS = 1000
MAX_ID_LENGTH = 60


@dataclass(frozen=True)
class Design:
    """A unit, as its section describes it."""

    id: str
    page: str
    depends_on: list[str]
    contract: str
    acceptance: list[str]
    description: str

    @property
    def contract_hash(self) -> str:
        return contracts.digest(self.contract)

    @property
    def acceptance_hash(self) -> str:
        return contracts.digest("\n".join(self.acceptance))


def derived_from(page: Page) -> int | None:
    match = re.fullmatch(r"prd@rev([1-9]\d{0,8})", page.article.attributes.get("data-derived-from") or "")
    return int(match[1]) if match else None


def unit_sections(page: Page) -> list[tuple[str, LexborNode]]:
    return [
        ((node.attributes["data-unit-id"] or "").strip(), node) for node in page.article.css("[data-unit-id]")
    ]


def read(pages: dict[str, Page], prd_rev: int) -> tuple[list[Design], list[tuple[str, str]]]:
    """The units, and (page, problem) for all that is wrong."""
    designs: dict[str, Design] = {}
    problems = []
    for path, page in pages.items():
        if not 0 < (derived_from(page) or 0) <= prd_rev:
            problems.append((path, f'its article needs data-derived-from="prd@rev{prd_rev}"'))
        problems += [
            (path, f"a contract has <{tag}>, which HTML reads as a tag: write &lt; for <")
            for tag in page.stray_tags
        ]
        for unit_id, section in unit_sections(page):
            problems += [(path, f"unit {unit_id[:80]!r} {why}") for why in _faults(unit_id, section)]
            if unit_id in designs:
                problems.append((path, f"unit {unit_id!r} is already defined in {designs[unit_id].page}"))
            designs.setdefault(unit_id, _design(unit_id, path, section))
    graph = {design.id: design.depends_on for design in designs.values()}
    problems += [(designs[unit_id].page, why) for unit_id, why in graph_problems(graph)]
    if not 0 < len(designs) <= MAX_UNITS:
        problems.append(
            ("index.html", f"an SDD needs from 1 to {MAX_UNITS} units, each a <section data-unit-id>")
        )
    return list(designs.values()), problems


def _faults(unit_id: str, section: LexborNode) -> list[str]:
    faults = []
    if section.tag != "section":
        faults.append("must be a <section>")
    suffix = unit_id.rpartition("-")[2]
    if len(unit_id) > MAX_ID_LENGTH or not re.fullmatch(UNIT_ID, unit_id):
        faults.append(
            f"needs an id of up to {MAX_ID_LENGTH} lower-case letters and hyphens (no digits) "
            "that ends in -be, -fe, -mw or -db"
        )
    elif section.attributes.get("data-type") != suffix:
        faults.append(f'needs data-type="{suffix}", like the end of its id')
    blocks = section.css("pre[data-contract]")
    if len(blocks) != 1 or not words(blocks[0]):
        faults.append("needs exactly one <pre data-contract>, with text")
    if not _acceptance(section):
        faults.append("needs a <ul data-acceptance> with at least one <li>")
    return faults


def _acceptance(section: LexborNode) -> list[str]:
    texts = [words(item) for item in section.css("[data-acceptance] > li")]
    return [text for text in texts if text]


def _design(unit_id: str, path: str, section: LexborNode) -> Design:
    block = section.css_first("pre[data-contract]")
    prose = (
        words(node)
        for node in section.iter()
        if node.is_element_node
        and node.tag != "h3"
        and not node.css_first("[data-contract], [data-acceptance]")
    )
    depends_on = (section.attributes.get("data-depends") or "").replace(",", " ").split()
    contract = contracts.normalise(block.text()) if block else ""
    return Design(
        id=unit_id,
        page=path,
        depends_on=list(dict.fromkeys(depends_on)),
        contract=contract,
        acceptance=_acceptance(section),
        description="\n".join(filter(None, prose)),
    )


def named_paths(pages: dict[str, Page]) -> set[str]:
    """Everything in the text that could be a file's path."""
    text = " ".join(page.article.text(separator=" ") for page in pages.values())
    tokens = (token.rstrip(".").removeprefix("./") for token in re.findall(r"[\w./@+-]+", text))
    return {token for token in tokens if "." in token}
