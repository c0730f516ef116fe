"""Which definition a test's id stands for, and what became of each definition.

Only the files that changed are read. A test with no definition here is as it was, or in a language that is not read.
A test's *family* is its id without its parameters. A definition's *heirs* are the candidate's that may be it.
"""

import re
from collections import defaultdict
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import PurePosixPath

from mcp_server.workspaces import test_files
from mcp_server.workspaces.checking import definitions
from mcp_server.workspaces.checking.definitions import Definition
from mcp_server.workspaces.checking.versions import Version, Versions

LEAST_LIKENESS = 0.6
"""Of the bodies of two tests of one name, for one to be the other after a move and an edit."""

_PARAMETERS = re.compile(
    r"(?<=\w)(?:\([\w\[\], .]*\))?\[.*\]$|(?<=\w)\(\)$| \(line \d+\)$| ?#\d+$| \(#?\d+\)$| \[\d+\]$",
    re.DOTALL,
)
_OPENING = re.compile(r"[(\[#]")
_GO_SUBTEST = re.compile(r"(::(?:Test|Fuzz)\w*)/.*", re.DOTALL)
_DEFINED_NAME = r"\b(?:def|class|function|func|fn) (\w+)"
_PLACEHOLDER = re.compile(r"[$#]\{[^}]*\}|%[sdifjop#]|\$\w+")


class Families(dict[str, str]):
    """The family of each id, worked out once."""

    def __missing__(self, test: str) -> str:
        name = test
        if "::Test" in test or "::Fuzz" in test:
            name = _GO_SUBTEST.sub(r"\1", test)
        # The full pattern is slow to try at every letter.
        opening = _OPENING.search(name)
        if opening and (parameters := _PARAMETERS.search(name, max(opening.start() - 1, 0))):
            name = name[: parameters.start()]
        self[test] = name
        return name


class Defined:
    """The definitions in one version's changed files."""

    def __init__(self, version: Version, families: Families) -> None:
        self._families = families
        self.texts = version.changed_texts(path for path in version.changed if test_files.is_source(path))
        self.all = [test for path, text in self.texts.items() for test in definitions.in_file(path, text)]
        self.by_name: dict[str, list[Definition]] = defaultdict(list)
        self.by_body: dict[tuple[str, ...], list[Definition]] = defaultdict(list)
        self._templates: list[tuple[list[str], Definition]] = []
        self._known: dict[str, Definition | None] = {}
        for test in self.all:
            self.by_name[test.name].append(test)
            self.by_body[test.body].append(test)
            if _PLACEHOLDER.search(test.name):
                self._templates.append((_PLACEHOLDER.split(test.name), test))

    def of(self, test: str) -> Definition | None:
        name = self._families[test]
        if name not in self._known:
            self._known[name] = self._find(test) or self._find(name)
        return self._known[name]

    def _find(self, test: str) -> Definition | None:
        """Runners put files, classes and groups before a name, each in its own way."""
        if not self.all:
            return None
        starts = [0, *(gap.end() for gap in re.finditer(r"[:. #>/]", test))]
        named = [found for start in starts for found in self.by_name.get(test[start:], [])]
        if not named:
            named = [found for pieces, found in self._templates if all(piece in test for piece in pieces)]
        file = test.partition("::")[0]
        if test_files.is_source(file) and "/" in file:
            # A class may inherit its tests from another file.
            named = [found for found in named if found.path.endswith(file) or _is_method(found)]

        if len(named) <= 1:
            return next(iter(named), None)

        def fit(found: Definition) -> tuple[int, bool, int]:
            scope_fit = sum(len(part) if part in test else -1 for part in found.scope)
            return len(found.name), is_named_in(found.path, test), scope_fit

        return max(named, key=fit)

    def words(self) -> set[str]:
        """Of the changed source. Of a test file, only the names that it defines."""
        words: set[str] = set()
        for path, text in self.texts.items():
            pattern = _DEFINED_NAME if test_files.is_test(path) else r"\w+"
            words.update(re.findall(pattern, text))
        return words


def _is_method(test: Definition) -> bool:
    return test.path.endswith(".py") and bool(test.scope)


def is_named_in(path: str, test: str) -> bool:
    return bool(re.search(rf"\b{re.escape(PurePosixPath(path).stem)}\b", test))


class Lineage:
    def __init__(self, versions: Versions) -> None:
        self.versions = versions
        self.families = Families()
        self._heirs: dict[Definition, list[Definition]] = {}

    @cached_property
    def old(self) -> Defined:
        return Defined(self.versions.before, self.families)

    @cached_property
    def new(self) -> Defined:
        return Defined(self.versions.after, self.families)

    def heirs(self, test: Definition) -> list[Definition]:
        if test not in self._heirs:
            copies = self.new.by_body.get(test.body, [])
            namesakes = [heir for heir in copies if heir.name == test.name]
            if not namesakes:
                namesakes = [heir for heir in self.new.by_name.get(test.name, []) if _is_alike(test, heir)]
            self._heirs[test] = [*namesakes, *copies] or self._respelled(test)
        return self._heirs[test]

    @cached_property
    def _retired_words(self) -> set[str]:
        return self.old.words() - self.new.words()

    def _respelled(self, test: Definition) -> list[Definition]:
        """Those that differ only in names which the source no longer has, as when a function is renamed."""
        retired = {word for word in self._retired_words.intersection(test.body) if word.isidentifier()}
        if not retired:
            return []
        return [
            heir
            for heir in self.new.all
            if len(heir.body) == len(test.body)
            and all(old == new or old in retired for old, new in zip(test.body, heir.body, strict=True))
        ]

    @cached_property
    def fates(self) -> dict[Definition, Definition | None]:
        """What each of the target's definitions now is, by the files alone. No two have the same heir."""
        in_place = defaultdict(list)
        for test in self.new.all:
            in_place[test.id].append(test)
        fates: dict[Definition, Definition | None] = {}
        for test in self.old.all:
            fates[test] = in_place[test.id].pop(0) if in_place[test.id] else None
        taken = set(fates.values())
        for test in [test for test, heir in fates.items() if heir is None]:
            free = (heir for heir in self.heirs(test) if heir not in taken)
            fates[test] = next((heir for heir in free if is_still_run(test.path, heir.path)), None)
            taken.add(fates[test])
        return fates


def is_still_run(old_path: str, new_path: str) -> bool:
    return test_files.is_collected(new_path) or not test_files.is_collected(old_path)


def _is_alike(test: Definition, heir: Definition) -> bool:
    return SequenceMatcher(None, test.body, heir.body).ratio() >= LEAST_LIKENESS
