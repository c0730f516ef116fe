"""The part of a Makefile or a justfile that some goals depend on."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from mcp_server.workspaces.checking.definitions import without_comments

FILES = {"make": ("GNUmakefile", "makefile", "Makefile"), "just": ("justfile", "Justfile", ".justfile")}

_ASSIGNMENT = re.compile(r"(?:(?:export|override|alias)\s+)*([\w.-]+)\s*(?:::?|[?+!])?=\s*(.*)")
_RULE = re.compile(r"([^:]+?)\s*::?(?!=)\s*(.*)")
_INCLUDE = re.compile(r"(?:-?include|sinclude|import\??)\s+(.+)")
_USE = re.compile(r"\$[({](?:call +)?([\w.-]+)|\{\{(.*?)\}\}")
_PLAIN_USE = re.compile(r"\$[({]([\w.-]+)[)}]|\{\{\s*([\w-]+)\s*\}\}")
_FOR_EVERY_RECIPE = re.compile(
    r"export\b|set\s|\.(?:IGNORE|ONESHELL|SHELLFLAGS|DEFAULT_GOAL)\b|(?:SHELL|MAKEFLAGS)\b"
)
_VERSION = re.compile(r"""(?i)(version\w*\s*\S?=\s*)["']?v?\d[\w.+-]*["']?$""")


@dataclass
class Entry:
    """A rule, a variable's value or a setting."""

    path: str
    label: str
    lines: list[str]
    needs: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)


class Recipes:
    def __init__(self, tool: str, path: str, read: Callable[[str], str]) -> None:
        """`read` gives a file's text by the path that the tool would be given."""
        self._tool = tool
        self._read = read
        self._rules: dict[str, list[Entry]] = defaultdict(list)
        self._variables: dict[str, list[Entry]] = defaultdict(list)
        self._values: dict[str, str] = {"MAKE": "make"}
        self._general: list[Entry] = []
        self._loaded: set[str] = set()
        self._load(path)

    def _load(self, path: str) -> None:
        if path in self._loaded:
            return
        self._loaded.add(path)
        conditions: list[str] = []
        current = None
        text = without_comments("", self._read(path)).replace("\\\n", " ")
        # The lines of a `define` become one value.
        text = re.sub(r"(?ms)^define (\S+)[ =]*\n(.*?)^endef", _as_assignment, text)
        for raw in filter(str.strip, text.splitlines()):
            line = " ".join(raw.split())
            is_indented = raw.startswith("\t") or (self._tool == "just" and raw.startswith(" "))
            if is_indented and current:
                current.lines.append(" ".join([*conditions, line]))
                current.commands.append(line.lstrip("@-+"))
            elif re.match(r"ifn?(?:eq|def)\b", line):
                conditions.append(line)
            elif re.match(r"else\b", line) and conditions:
                conditions[-1] += f" {line}"
            elif line == "endif":
                conditions = conditions[:-1]
            else:
                current = self._add(path, line, " ".join([*conditions, line]))

    def _add(self, path: str, line: str, shown: str) -> Entry | None:
        """Returns the rule that the line opens."""
        if _FOR_EVERY_RECIPE.match(line):
            self._general.append(Entry(path, "its settings", [_VERSION.sub(r"\1…", shown)]))
        if assignment := _ASSIGNMENT.fullmatch(line):
            name, value = assignment.groups()
            self._variables[name].append(Entry(path, f"`{name}`", [_VERSION.sub(r"\1…", shown)]))
            kept = self._values.get(name, "") if "+=" in line else ""
            self._values[name] = f"{kept} {value}".strip().strip("\"'")
            if line.startswith("alias "):
                self._rules[name].append(Entry(path, f"`{name}`", [shown], [value]))
        elif include := _INCLUDE.fullmatch(line):
            for name in self.expanded(include[1]).split():
                self._load(name.strip("\"'"))
        elif rule := _RULE.fullmatch(line):
            return self._add_rule(path, rule[1], rule[2], shown)
        return None

    def _add_rule(self, path: str, head: str, rest: str, shown: str) -> Entry:
        names = self.expanded(head).lstrip("@").split() or [head]
        if self._tool == "just":
            names = names[:1]
        needs, _, command = rest.partition(";")
        entry = Entry(path, f"the recipe `{names[0]}`", [shown], needs.split(), [command])
        for name in names:
            self._rules[name].append(entry)
        return entry

    def expanded(self, text: str) -> str:
        for _ in range(5):
            text = _PLAIN_USE.sub(lambda use: self._values.get(use[1] or use[2], use[0]), text)[:20_000]
        return text

    def reached_from(self, goals: list[str]) -> list[Entry]:
        ordinary = [name for name in self._rules if not name.startswith(".") and "%" not in name]
        names = list(goals or self._values.get(".DEFAULT_GOAL", "").split() or ordinary[:1])
        reached = list(self._general)
        for name in names:
            for entry in self._rules_for(name):
                if entry not in reached:
                    reached.append(entry)
                    names += [need.strip("()") for need in self.expanded(" ".join(entry.needs)).split()]
        for entry in reached:
            for made, just in _USE.findall("\n".join(entry.lines)):
                used = [
                    found for word in re.findall(r"[\w.-]+", made + just) for found in self._variables[word]
                ]
                reached += [found for found in used if found not in reached and not _lists_sources(found)]
        return reached

    def _rules_for(self, goal: str) -> list[Entry]:
        if goal in self._rules:
            return self._rules[goal]
        patterns = [name for name in self._rules if "%" in name and fnmatchcase(goal, name.replace("%", "*"))]
        return [entry for name in patterns for entry in self._rules[name]]


def _as_assignment(block: re.Match[str]) -> str:
    return f"{block[1]} = {'; '.join(block[2].splitlines())}"


def _lists_sources(variable: Entry) -> bool:
    """A list of what to compile grows with the project. One that names tests decides which of them run."""
    line = variable.lines[0]
    is_list = re.fullmatch(r"\w+ ?[:+]?=(?: ?[\w./-]+\.(?:[cho]|cc|cpp|hpp))+", line)
    return bool(is_list) and "test" not in line.lower()
