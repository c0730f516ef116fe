"""The tests that a candidate no longer runs: by the two reports, or by the files where those cannot say."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from pathlib import PurePosixPath

from mcp_server.activities.test_results import Report
from mcp_server.workspaces import test_files
from mcp_server.workspaces.checking import stoppers
from mcp_server.workspaces.checking.definitions import Definition
from mcp_server.workspaces.checking.lineage import Families, Lineage, is_named_in, is_still_run

_VARYING = re.compile(r"(?i)\b(?=[a-f-]*\d)[0-9a-f][0-9a-f-]{5,}\b|0x[0-9a-f]+|\d+")
"""A number, an address, a hash or a UUID."""


@dataclass
class Losses:
    added: int = 0
    removed: list[str] = field(default_factory=list)
    newly_skipped: list[str] = field(default_factory=list)
    deleted_files: list[str] = field(default_factory=list)


def by_reports(lineage: Lineage, before: Report, after: Report, *, ran_to_the_end: bool) -> Losses:
    gone = sorted(before.results.keys() - after.results.keys() - before.unloaded)
    arrived = sorted(after.results.keys() - before.results.keys() - after.unloaded)
    heirs = _pair(lineage, gone, arrived, before, after)
    losses = Losses(added=len(arrived) - len(heirs))
    earlier = {heir: test for test, heir in heirs.items()}
    skipped = after.with_result("skipped")
    for test in skipped:
        if before.results.get(earlier.get(test, test), "skipped") != "skipped":
            losses.newly_skipped.append(test)
    # A file that is skipped whole has one entry, in place of its tests.
    skipped_files = {_dotted(test) for test in skipped if test not in before.results}
    running_files: set[str] = set()
    if any(before.results[test] == "skipped" for test in gone):
        running_files = {holder for test in arrived for holder in _holders(lineage, test)}
    deleted = [
        path
        for path in lineage.versions.deleted
        if test_files.is_source(path) and not test_files.holds_tests(path)
    ]
    for test in gone:
        if test in heirs or _was_made_for_one_of(deleted, lineage, test):
            continue
        was_skipped = before.results[test] == "skipped"
        if was_skipped and _dotted(test) in running_files:
            continue
        if skipped_files and skipped_files.intersection(_holders(lineage, test)):
            if not was_skipped:
                losses.newly_skipped.append(test)
        elif ran_to_the_end or _lost_its_definition(lineage, test):
            losses.removed.append(test)
    if skipped_files:  # The entry of a file whose tests were there before is no new test.
        emptied = {holder for test in gone if test not in heirs for holder in _holders(lineage, test)}
        losses.added = max(losses.added - len(skipped_files & emptied), 0)
    return losses


def _dotted(test: str) -> str:
    file, _, name = test.partition("::")
    if name == file:
        test = file
    return re.sub(r"/|::", ".", re.sub(r"\.py(?=::|$)", "", test))


def _holders(lineage: Lineage, test: str) -> list[str]:
    """The folders, file and classes that hold it, in the form of `_dotted`."""
    dotted = _dotted(lineage.families[test])
    return [dotted[: dot.start()] for dot in re.finditer(r"\.", dotted)]


def _pair(
    lineage: Lineage, gone: list[str], arrived: list[str], before: Report, after: Report
) -> dict[str, str]:
    """The new id of each test that has only changed its id. The surest pairs are made first."""
    heirs: dict[str, str] = {}
    if not gone or not arrived:
        return heirs
    families = lineage.families
    rounds: list[tuple[Callable[[str, Report], Hashable], bool]] = [
        (lambda test, _: test.removeprefix(families[test]), True),
        (lambda test, report: report.results[test] == "skipped", False),
        (lambda *_: None, False),
    ]
    old_signs = _signs_by_family(families, gone, lambda test: _heirs_of(lineage, test))
    new_signs = _signs_by_family(families, arrived, lambda test: _own_definition(lineage, test))
    # Most signs are on one side only, and can pair nothing.
    shared = set(chain(*old_signs.values())).intersection(chain(*new_signs.values()))
    for signs in chain(old_signs.values(), new_signs.values()):
        signs[:] = [sign for sign in signs if sign in shared]
    taken: set[str] = set()
    for likeness, is_same_case in rounds:
        gone = [test for test in gone if test not in heirs and old_signs[families[test]]]
        arrived = [test for test in arrived if test not in taken]
        wanted = {likeness(test, before) for test in gone}
        waiting: dict[Hashable, dict[Definition | None, list[str]]] = defaultdict(dict)
        for test in reversed(arrived):
            if (like := likeness(test, after)) in wanted:
                definition = lineage.new.of(test)
                for sign in new_signs[families[test]]:
                    waiting[sign, like].setdefault(definition, []).append(test)
        for test in gone if waiting else []:
            old = lineage.old.of(test)
            like = likeness(test, before)
            # Where the cases show in a title, equal suffixes say nothing about them.
            is_sure = is_same_case and test != families[test]
            groups = [
                tests
                for sign in old_signs[families[test]]
                for new, tests in waiting.get((sign, like), {}).items()
                if is_sure or _keeps_its_cases(old, new) or _leaf(test) == _leaf(tests[-1] if tests else "")
            ]
            if heir := _take(groups, taken):
                heirs[test] = heir
    return heirs


def _heirs_of(lineage: Lineage, test: str) -> list[Definition] | None:
    old = lineage.old.of(test)
    return lineage.heirs(old) if old else None


def _own_definition(lineage: Lineage, test: str) -> list[Definition] | None:
    new = lineage.new.of(test)
    return [new] if new else None


def _signs_by_family(
    families: Families, tests: list[str], definitions_of: Callable[[str], list[Definition] | None]
) -> dict[str, list[Hashable]]:
    signs: dict[str, list[Hashable]] = {}
    for test in tests:
        if families[test] not in signs:
            signs[families[test]] = _signs(families[test], definitions_of(test))
    return signs


def _leaf(test: str) -> str:
    return test.rpartition("::")[2]


def _signs(name: str, definitions: list[Definition] | None) -> list[Hashable]:
    """Two families that share one of these may be one test."""
    if definitions is not None:
        return [name, *dict.fromkeys(definitions)]
    return [name, ("leaf", _leaf(name)), ("shape", _VARYING.sub("0", name))]


def _take(groups: list[list[str]], taken: set[str]) -> str | None:
    for tests in groups:
        while tests:
            test = tests.pop()
            if test not in taken:
                taken.add(test)
                return test
    return None


@lru_cache(maxsize=64)
def _keeps_its_cases(old: Definition | None, new: Definition | None) -> bool:
    if old is None or new is None:
        return True
    remaining = iter(new.cases)
    return all(token in remaining for token in old.cases)


def _was_made_for_one_of(deleted: list[str], lineage: Lineage, test: str) -> bool:
    """Some suites make a test for each source file, such as one that lints or imports it."""
    for path in deleted:
        parameters = test.removeprefix(lineage.families[test])
        file = PurePosixPath(path)
        module = re.escape(file.parent.name if file.stem == "__init__" else file.stem)
        if re.search(rf"[\[/.]{module}(?:{re.escape(file.suffix)})?\]", parameters):
            return True
        if _dotted(path) in _holders(lineage, test) and lineage.old.of(test) is None:
            return True
    return False


def _lost_its_definition(lineage: Lineage, test: str) -> bool:
    definition = lineage.old.of(test)
    if definition is None or lineage.fates[definition] is not None:
        return False
    # A namesake in a file that did not change is not this test.
    return is_named_in(definition.path, test) or not definition.path.endswith(".py")


def add_by_files(lineage: Lineage, losses: Losses, before: Report | None) -> None:
    """Add what the files show. `before` is the report that `losses` came from, whose tests are judged already."""
    versions = lineage.versions
    if not any(test_files.holds_tests(path) or path.endswith(".rs") for path in versions.before.changed):
        return
    judged = {lineage.old.of(test) for test in before.results} if before else set()
    for test, heir in lineage.fates.items():
        if test in judged or not (test_files.holds_tests(test.path) or test.path.endswith(".rs")):
            continue
        if heir is None:
            losses.removed.append(test.id)
        elif heir.skip_count > test.skip_count:
            losses.newly_skipped.append(heir.id)
    losses.deleted_files = [path for path in versions.deleted if _was_a_test_file(lineage, path)]


def add_early_returns(lineage: Lineage, losses: Losses) -> None:
    """A report says that such a test passed, so only the files show it."""
    paths = [
        path
        for path in lineage.versions.after.changed
        if test_files.holds_tests(path) or path.endswith(".rs")
    ]
    if not paths or not any(test.returns_at_once for test in lineage.new.all):
        return
    for test, heir in lineage.fates.items():
        if heir and heir.path in paths and heir.returns_at_once and not test.returns_at_once:
            losses.newly_skipped.append(heir.id)


def add_overwritten(lineage: Lineage, losses: Losses) -> None:
    """A report has such a test's name still, but what ran was another body."""
    versions = lineage.versions
    paths = [path for path in versions.after.changed if path.endswith(".py") and test_files.holds_tests(path)]
    for path, text in versions.after.changed_texts(paths).items():
        overwritten = stoppers.overwritten_python_tests(text)
        if not overwritten or path not in versions.before.changed:
            continue
        for name in overwritten - stoppers.overwritten_python_tests(versions.before.text(path)):
            if not any(name in removed for removed in losses.removed):
                losses.removed.append(f"{path}::{name}")


def _was_a_test_file(lineage: Lineage, path: str) -> bool:
    """Of a path that is gone. False if its tests are elsewhere now."""
    if not test_files.holds_tests(path) or not test_files.is_collected(path):
        return False
    heirs = [heir for test, heir in lineage.fates.items() if test.path == path]
    if heirs:
        return not any(heirs)
    new_path = lineage.versions.moved.get(path)
    return not (new_path and is_still_run(path, new_path)) and not test_files.is_helper(path)
