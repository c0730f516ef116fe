"""What every revision leaves behind: an archive, a line in the changelog and one in the timeline."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from mcp_server.base import clock
from mcp_server.base.errors import MoorageError
from mcp_server.devloop.models import ChangelogEntry, Diff, Source
from mcp_server.devloop.store import logs
from mcp_server.devloop.store.loops import Loop
from mcp_server.host.wire import dumps, excerpt

Document = Literal["prd", "sdd", "units", "spec"]
Kind = Literal["prd_rev", "sdd_rev", "units_rev", "integration_spec_rev"]


class Shelf(NamedTuple):
    path: str
    archive: str
    kind: Kind
    event: str


SHELVES: dict[Document, Shelf] = {
    "prd": Shelf("prd/", "history/prd-rev-{}/", "prd_rev", "prd_drafted"),
    "sdd": Shelf("sdd/", "history/sdd-rev-{}/", "sdd_rev", "sdd_generated"),
    "units": Shelf("units.json", "history/units-rev-{}.json", "units_rev", "units_derived"),
    "spec": Shelf(
        "integration/spec.json",
        "history/integration-spec-rev-{}.json",
        "integration_spec_rev",
        "spec_written",
    ),
}


def record(
    loop: Loop, doc: Document, files: dict[str, str], diff: Diff, by: Source, trigger: str, summary: str
) -> int:
    """Archive `files` as the next revision. A document that is one file has the empty name."""
    shelf = SHELVES[doc]
    rev: int = getattr(loop.state.revisions, doc) + 1
    setattr(loop.state.revisions, doc, rev)
    archive = shelf.archive.format(rev)
    for name, text in files.items():
        loop.write(archive + name, text)
    entry = ChangelogEntry(
        ts=clock.now(),
        kind=shelf.kind,
        rev=rev,
        by=by,
        trigger=trigger,
        summary=excerpt(summary, 280),
        diff=diff,
        archive_ref=archive,
    )
    loop.append(logs.CHANGELOG, entry.dumps(None))
    loop.log(shelf.event, summary, f"{doc}@rev{rev}", by)
    return rev


def listed(problems: Iterable[tuple[str, str]]) -> list[str]:
    return within([excerpt(f"{excerpt(where, 120)}: {what}", 2000) for where, what in problems], 11_000)


def within(lines: list[str], room: int) -> list[str]:
    """As many as fit in their share of a result."""
    for count, line in enumerate(lines):
        room -= len(dumps(line)) + 1
        if room < 0:
            return [*lines[:count], f"and {len(lines) - count} more"]
    return lines


def refusal(what: str, problems: Iterable[tuple[str, str]]) -> MoorageError:
    lines = listed(problems)
    return MoorageError(
        "INVALID_DOCUMENT",
        f"The {what} was refused, and nothing changed:\n" + "\n".join(lines),
        "Correct every problem and send it again.",
        details={"problems": lines},
    )
