"""Following a check from its command through the scripts, recipes and tasks that it runs.

A *part* is a piece of a file that has a say in the check, as lines without comments or layout.
"""

import ast
import configparser
import fnmatch
import json
import posixpath
import re
import shlex
import tomllib
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from mcp_server.workspaces import test_files
from mcp_server.workspaces.checking import definitions, manifests, python_source, recipes
from mcp_server.workspaces.checking.versions import Version

Parts = dict[tuple[str, str], list[str]]
"""By path and label. The label of a whole file is empty."""

RUN_OR_READ = re.compile(
    r"""(?:^|[\n;&|(]|\b(?:sh|bash|zsh|source|python[\d.]*|node|tsx|ruby|perl)["']?(?=\s)"""
    r"""|\s(?:\.|-[cf]|--config[\w-]*|--require|--import)(?=[\s=]))(?=[\s="']*+([\w./@+-]+))"""
)
_INSTALL = re.compile(
    r"^(\W*(?:\S*python\S* -m |uv |sudo )?(?:\S*pip3?|npm|gem|go|cargo|apt-get) install|session\.install)\b[^;&|]*$"
)
_OWN_FOLDER = re.compile(r"""\$\(dirname [^)]*\)|\$\{0%/\*\}""")
_VARIABLE_FOLDER = re.compile(
    r"\$(?:\{\w+\}|\(\w+\)|\w+)/|\{toxinidir\}/|\$\(git rev-parse --show-toplevel\)/?"
)
_FOLDER_OPTIONS = ("-C", "--directory", "--prefix", "--cwd", "--dir")
_EVERY_PACKAGE = {"-r", "--recursive", "--workspaces", "-ws", "--workspace", "-w", "--filter", "-F"}
_EVERY_PACKAGE |= {"workspace", "workspaces", "turbo", "lerna", "nx"}
_NODE_TOOLS = (
    "npm",
    "pnpm",
    "yarn",
    "bun",
    "npm-run-all",
    "run-s",
    "run-p",
    "concurrently",
    "turbo",
    "lerna",
    "nx",
)
_TASK_TABLES = {"pdm": "pdm/scripts", "poe": "poe/tasks", "hatch": "hatch/envs", "task": "taskipy/tasks"}
_TASK_FILES = {"rake": ("Rakefile",), "task": ("Taskfile.yml", "Taskfile.yaml"), "invoke": ("tasks.py",)}
_TOX_INSTALLS = (
    "deps",
    "extras",
    "dependency_groups",
    "description",
    "requires",
    "minversion",
    "min_version",
)


def lines_of(path: str, text: str) -> list[str]:
    """A program or a file of settings, without what does not change its meaning."""
    module = python_source.parse(text) if path.endswith(".py") else None
    if module is not None:
        python_source.strip(module)
        return _plain(python_source.text_of([module]), keeps_indent=True)
    if path.endswith(".json") and isinstance(data := _loaded(json.loads, text), dict) and data:
        return [f"{key} = {value}" for key, values in flattened(data).items() for value in values]
    first_line = text.partition("\n")[0]
    # The options of a `#!` line, such as `-e`, decide whether a failure counts.
    interpreter = [first_line] if re.match(r"#!.* -\w", first_line) else []
    return [*interpreter, *_plain(definitions.without_comments(path, text).replace("\\\n", " "))]


def _plain(text: str, *, keeps_indent: bool = False) -> list[str]:
    lines = []
    for line in filter(str.strip, text.splitlines()):
        indent = line.removesuffix(line.lstrip()) if keeps_indent else ""
        lines.append(indent + _INSTALL.sub(r"\1 …", " ".join(line.split())))
    return lines


def flattened(data: Any, prefix: str = "") -> dict[str, list[str]]:
    """Each value of nested tables, by its dotted key."""
    if isinstance(data, dict):
        flat: dict[str, list[str]] = {}
        for key in sorted(data):
            flat |= flattened(data[key], f"{prefix}.{key}".lstrip("."))
        return flat
    if isinstance(data, list):
        return {prefix: [item if isinstance(item, str) else json.dumps(item, default=str) for item in data]}
    return {prefix: _plain(str(data))}


def _loaded(load: Callable[[str], Any], text: str, *keys: str) -> dict[str, Any]:
    """The table at `keys`. Empty if there is none, or the text cannot be read."""
    try:
        table = load(text)
        for key in keys:
            table = table[key]
    except (ValueError, LookupError, TypeError, RecursionError, configparser.Error):
        return {}
    return table if isinstance(table, dict) else {}


def _words(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars="();&|")
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        return list(lexer)
    except ValueError:  # A quotation that goes on in the next line.
        return line.split()


def _values_of(words: list[str], *options: str) -> list[str]:
    spread = [piece for word in words for piece in (word.split("=", 1) if word.startswith("-") else [word])]
    return [value for option, value in pairwise(spread) if option in options]


def _joined(folder: str, path: str) -> str:
    joined = posixpath.normpath(posixpath.join(folder, path))
    return "" if joined == "." else joined


class Trail:
    """All that one version's check goes through."""

    def __init__(self, version: Version, command: str) -> None:
        self.version = version
        self.parts: Parts = {}
        self.started: set[str] = set()
        """The files that a command runs as programs, or reads as its settings."""
        self.words: set[str] = set()
        """Of every command on the way. They show which runners it uses."""
        self.places: set[str] = {""}
        """The folders that its commands run in, and the paths that they name."""
        self._followed: set[tuple[str, str]] = set()
        self._script(command, "")

    def _script(self, script: str, folder: str) -> None:
        if (script, folder) in self._followed or len(self._followed) > 1000:
            return
        self._followed.add((script, folder))
        outer_folders: list[str] = []
        for line in _VARIABLE_FOLDER.sub("./", script).replace("\\\n", " ").splitlines():
            command: list[str] = []
            for word in [*_words(line), ";"]:
                if word.strip("();&|"):
                    command.append(word)
                    continue
                folder = self._command(command, folder)
                command = []
                if "(" in word:
                    outer_folders.append(folder)
                if ")" in word and outer_folders:
                    folder = outer_folders.pop()

    def _command(self, words: list[str], folder: str) -> str:
        """Returns the folder that the next command runs in."""
        while words and (words[0] in ("if", "then", "else", "do", "!", "{") or re.match(r"\w+=", words[0])):
            self.words.update(re.findall(r"[\w-]+", words[0]))
            words = words[1:]
        if not words or words[0] in ("echo", "printf") or _INSTALL.match(" ".join(words)):
            return folder
        if words[0] in ("cd", "pushd"):
            inner = _joined(folder, words[-1])
            return inner if self._is_folder(inner) else folder
        for named in _values_of(words, *_FOLDER_OPTIONS)[:1]:
            if self._is_folder(_joined(folder, named)):
                self._run([word for word in words if word != named], _joined(folder, named))
                return folder
        self._run(words, folder)
        return folder

    def _is_folder(self, folder: str) -> bool:
        return not folder or any(path.startswith(f"{folder}/") for path in self.version.paths)

    def _run(self, words: list[str], folder: str) -> None:
        self.words.update(re.findall(r"[\w-]+", " ".join(words)))
        self.places.update([folder, *(_joined(folder, word) for word in words)])
        for inline in _values_of(words, "-c", "-ec", "-lc"):
            self._script(inline, folder)
        for position, word in enumerate(words):
            self._tool(posixpath.basename(word), words[position + 1 :], folder)
        named = RUN_OR_READ.findall(" ".join(words))
        named += [word for word in words if word.endswith((".sh", ".bash")) and "shellcheck" not in words]
        named += _values_of(words, "run", "exec", "env", "time")
        named += [module.replace(".", "/") + ".py" for module in _values_of(words, "-m")]
        for name in named:
            for path in (_joined(folder, name), _joined(folder, f"{name}.js"), _joined("", name)):
                if path in self.version.paths:
                    self.started.add(path)
                    self._file(path, folder)
                    break

    def _tool(self, tool: str, arguments: list[str], folder: str) -> None:
        if tool in recipes.FILES:
            self._recipes(tool, arguments, folder)
        elif tool in _NODE_TOOLS:
            self._package_scripts(tool, arguments, folder)
        elif tool == "tox":
            self._tox(arguments, folder)
        elif tool == "nox":
            self._nox(arguments, folder)
        if tool in _TASK_TABLES:
            self._python_tasks(tool, arguments, folder)
        for name in _TASK_FILES.get(tool, ()):
            self._file(_joined(folder, name), folder)

    def _file(self, path: str, folder: str) -> None:
        is_read_in_part = manifests.is_manifest(path) or test_files.is_steering(path)
        is_recipes = re.search(r"(?i)(?:makefile|justfile|\.mk)$", path)
        if is_read_in_part or is_recipes or path.endswith((".txt", ".lock")):
            return
        text = self.version.text(path)
        is_a_test = test_files.has_test_name(path) and not re.search(r"(?:^|/)(?:scripts?|tools|bin)/", path)
        if not text or is_a_test or definitions.in_file(path, text):
            return
        self.parts[path, ""] = lines_of(path, text)
        if test_files.is_source(path) and not path.endswith(".sh"):
            self.words.update(re.findall(r"[\w-]+", text))
        elif path.endswith((".sh", ".bash")) or re.match(r"#!.*sh\b", text) or "." not in path[1:]:
            own_folder = posixpath.relpath(f"/{posixpath.dirname(path)}", f"/{folder}")
            self._script(_OWN_FOLDER.sub(lambda _: own_folder, "\n".join(self.parts[path, ""])), folder)

    def _recipes(self, tool: str, arguments: list[str], folder: str) -> None:
        named = _values_of(arguments, "-f", "--file", "--justfile")
        names = [name for name in named or recipes.FILES[tool] if _joined(folder, name) in self.version.paths]
        if not names:
            return

        def read(pattern: str) -> str:
            wanted = _joined(folder, pattern)
            if "*" not in wanted:
                return self.version.text(wanted)
            return "\n".join(map(self.version.text, sorted(fnmatch.filter(self.version.paths, wanted))))

        book = recipes.Recipes(tool, names[0], read)
        goals = [word for word in arguments if not re.match(r"-|\d+$|\w+=", word) and word not in named]
        found: Parts = {}
        for entry in book.reached_from(goals):
            lines = [_INSTALL.sub(r"\1 …", line) for line in entry.lines]
            found.setdefault((_joined(folder, entry.path), entry.label), []).extend(lines)
            for command in entry.commands:
                self._script(book.expanded(command), folder)
        self.parts |= found

    def _package_scripts(self, tool: str, arguments: list[str], folder: str) -> None:
        paths = [_joined(folder, "package.json")]
        if _EVERY_PACKAGE.intersection([tool, *(word.partition("=")[0] for word in arguments)]):
            paths = sorted(path for path in self.version.paths if posixpath.basename(path) == "package.json")
        own = arguments[: arguments.index("--")] if "--" in arguments else arguments
        patterns = ["test" if word == "t" else word.removeprefix("npm:") for word in own]
        for path in paths:
            scripts = _loaded(json.loads, self.version.text(path), "scripts")
            for name, script in scripts.items():
                bare_names = (name, name.removeprefix("pre"), name.removeprefix("post"))
                if any(fnmatch.fnmatchcase(bare, pattern) for bare in bare_names for pattern in patterns):
                    self.parts[path, f"the script `{name}`"] = _plain(str(script))
                    self._script(str(script), posixpath.dirname(path))

    def _python_tasks(self, tool: str, arguments: list[str], folder: str) -> None:
        path = _joined(folder, "pyproject.toml")
        table = _loaded(tomllib.loads, self.version.text(path), "tool", *_TASK_TABLES[tool].split("/"))
        names = {word.rpartition(":")[2] for word in arguments}
        for key, lines in flattened(table).items():
            if (
                names.intersection(key.split("."))
                and "dependencies" not in key
                and (path, key) not in self.parts
            ):
                self.parts[path, key] = lines
                self._script("\n".join(lines), folder)
                self._python_tasks(tool, " ".join(lines).split(), folder)

    def _tox(self, arguments: list[str], folder: str) -> None:
        chosen = ",".join(_values_of(arguments, "-e")).split(",")
        ini_path = _joined(folder, "tox.ini")
        toml_path = _joined(folder, "tox.toml")
        project_path = _joined(folder, "pyproject.toml")
        tables = {
            ini_path: _loaded(manifests.ini, self.version.text(ini_path)),
            toml_path: _loaded(tomllib.loads, self.version.text(toml_path)),
            project_path: _loaded(tomllib.loads, self.version.text(project_path), "tool", "tox"),
        }
        for path, table in tables.items():
            settings = flattened(table)
            listed = [
                line for key, lines in settings.items() if re.search("env_?list$", key) for line in lines
            ]
            wanted = re.findall(r"[\w.]+", " ".join(chosen if any(chosen) else listed))
            for key, lines in settings.items():
                if _steers_tox(key, wanted, is_chosen=any(chosen)) and (
                    path != ini_path or re.match("t[oe]", key)
                ):
                    self.parts[path, key] = lines
                    self._script("\n".join(lines), folder)

    def _nox(self, arguments: list[str], folder: str) -> None:
        path = _joined(folder, "noxfile.py")
        module = python_source.parse(self.version.text(path))
        if module is None:
            self.parts[path, ""] = lines_of(path, self.version.text(path))
            return
        python_source.strip(module)
        bound = python_source.bindings(module.body)
        chosen = [node for word in arguments for node in bound.get(word.partition("-")[0], [])]
        used: list[ast.AST] = python_source.with_what_they_use(chosen, bound) or [module]
        text = python_source.text_of(used)
        self.parts[path, ""] = _plain(text, keeps_indent=True)
        self.words.update(re.findall(r"[\w-]+", text))


def _steers_tox(key: str, environments: list[str], *, is_chosen: bool) -> bool:
    section, _, name = key.rpartition(".")
    if name in _TOX_INSTALLS or (is_chosen and name in ("envlist", "env_list")):
        return False
    own = re.match(r"(?:testenv:|env\.)(.+)", section)
    return own is None or any(word in own[1] for word in environments)
