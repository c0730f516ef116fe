"""Which test a caller means, and the runs that had it."""

import heapq
from dataclasses import dataclass

from mcp_server.activities import test_results
from mcp_server.activities.store import Sessions
from mcp_server.activities.test_results import Result
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.wire import excerpt

OFFERED = 5


@dataclass(frozen=True)
class FoundTest:
    id: str
    results: dict[str, Result]
    """By the id of each run that had it, whoever's that is."""


def find(db: Database, asked: str, project_id: str | None, sessions: Sessions | None) -> FoundTest:
    """`asked` is an id, or a part of one. With `sessions`, only the ids in their runs are searched or offered."""
    if results := test_results.results_of(db, asked, project_id):
        return FoundTest(asked, results)
    known = test_results.known_tests(db, project_id, sessions)
    holding = sorted(test for test in known if asked in test)
    # `test_pager` means itself, though `test_pager_end` holds it too.
    named = [test for test in holding if test.endswith((f"::{asked}", f".{asked}"))]
    meant = named or holding
    if len(meant) == 1:
        return FoundTest(meant[0], test_results.results_of(db, meant[0], project_id))
    if meant:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{len(meant):,} tests have {excerpt(asked)!r} in their ids.",
            f"Give a whole id, such as: {_listed(meant)}",
        )
    raise _not_found(asked, known, is_whole_project=sessions is None)


def _not_found(asked: str, known: set[str], *, is_whole_project: bool) -> MoorageError:
    if near := _nearest(asked, known):
        recovery = f"The nearest ids are: {_listed(near)}"
    elif known:
        recovery = f"Give an id, or a part of one, such as: {_listed(heapq.nsmallest(OFFERED, known))}"
    else:
        recovery = "No run has a report yet. Have the test command write JUnit XML into $MOORAGE_JUNIT."
    if is_whole_project:
        return MoorageError("NOT_FOUND", f"No run has a test {excerpt(asked)!r}.", recovery)
    message = f'No run of this session has a test {excerpt(asked)!r}; scope "project" adds other sessions\'.'
    return MoorageError("NOT_FOUND", message, recovery)


def _nearest(asked: str, known: set[str]) -> list[str]:
    """Those with most of its triples of letters, and half at least. difflib takes seconds for a large suite."""
    ending = asked.lower()[-80:]
    triples = {ending[start : start + 3] for start in range(len(ending) - 2)}
    ranked = []
    for test in known:
        shared = sum(map(test.lower().__contains__, triples))
        if shared and 2 * shared >= len(triples):
            ranked.append((-shared, len(test), test))
    return [test for *_, test in heapq.nsmallest(OFFERED, ranked)]


def _listed(tests: list[str]) -> str:
    return ", ".join(excerpt(test, 500) for test in tests[:OFFERED])
