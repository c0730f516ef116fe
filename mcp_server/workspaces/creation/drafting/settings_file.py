"""The text of a drafted `.moorage.toml`. A comment over each key says where its lines came from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from mcp_server.base.invisible import made_visible
from mcp_server.base.secrets import is_secret_file
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import excerpt, printable
from mcp_server.workspaces import repository
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.creation import copied_files
from mcp_server.workspaces.creation.drafting import commands, ecosystems, written
from mcp_server.workspaces.creation.drafting.ecosystems import Part
from mcp_server.workspaces.creation.drafting.project import Line, Project
from mcp_server.workspaces.creation.drafting.services import assembly, databases


@dataclass
class Key:
    name: str
    value: Any
    meaning: str
    sources: list[str] = field(default_factory=list)
    goes_with_the_services: bool = False
    """It means nothing beside other services than the drafted ones."""

    @property
    def comments(self) -> list[str]:
        return [_one_line(self.meaning), *(f"  {_one_line(source)}" for source in self.sources)]


class Draft(NamedTuple):
    keys: list[Key]
    notes: list[str]
    """What could not be drafted, and why."""


def _one_line(text: str) -> str:
    """A file's name may hold a line end, which would end a comment."""
    return made_visible(" ".join(printable(text).split()))


def draft(primary: Workspace, environment: Mapping[str, str], *, has_services: bool = False) -> Draft:
    project = Project(primary.root, repository.with_git(primary).git_dir, environment.get("PATH"))
    ci = written.ci_steps(project)
    parts = ecosystems.parts_of(project, ci)
    drafted = commands.draft(project, parts, ci)
    _note_env_files_not_ignored(project)
    notes_before = len(project.notes)
    served = assembly.draft(project, parts, environment)
    if has_services:  # What is said of services that will not be written is not true of the file's own.
        project.notes[notes_before:] = [
            note for note in project.notes[notes_before:] if databases.SHARED in note
        ]
    keys = [
        _copy_key(primary, served.files_to_copy),
        _command_key("setup", drafted.setup, "Runs in each new worktree. Later commands there wait for it."),
        Key(
            "caches",
            _collected_static_files(project, parts),
            "Ignored files that cleanup may delete unasked, besides the well-known caches.",
        ),
        _command_key("check", drafted.check, "Must pass before a branch lands."),
        *_keys_of_services(served, has_a_check=bool(drafted.check)),
    ]
    return Draft(keys, [_one_line(note) for note in project.notes])


def _note_env_files_not_ignored(project: Project) -> None:
    for file in sorted(project.root.glob(".env*")):
        is_loose = file.name not in project.paths and not project.ignores(file.name)
        if is_loose and file.is_file() and is_secret_file(file.name):
            project.note(
                f"{file.name} is not copied to worktrees, since git does not ignore it and it could get committed. "
                "Add it to .gitignore, commit that, and run `moorage init --fill`."
            )


def _collected_static_files(project: Project, parts: list[Part]) -> list[str]:
    """Django's `collectstatic` fills this folder, and can fill it again."""
    folders = [part.folder for part in parts if part.ecosystem == "Python" and part.folder.has("manage.py")]
    patterns = []
    for folder in folders:
        settings = [name for name in folder.names() if re.search(r"settings(?:/\w+)?\.py$", name)]
        is_its_root = any(
            re.search(r"(?m)^STATIC_ROOT\b.*staticfiles", folder.text(name)) for name in settings
        )
        if is_its_root and project.ignores(folder.full("staticfiles/")):
            patterns.append(project_settings.literal(folder.full("staticfiles/")))
    return patterns


def _copy_key(primary: Workspace, named: list[Line]) -> Key:
    """`named` are the ignored files that a project's own files name."""
    paths = copied_files.ignored_matching(primary, [".env*", "!.env*/"])
    sources = [f"{path}: for {source}" for path, source in named if path not in paths]
    paths += [path for path, _ in named]
    patterns = [project_settings.literal(path) for path in dict.fromkeys(paths) if path.isprintable()]
    meaning = "Ignored files to copy into each new worktree, as gitignore patterns."
    return Key("copy", patterns, meaning, list(dict.fromkeys(sources)))


def _keys_of_services(served: assembly.Services, *, has_a_check: bool) -> list[Key]:
    keys = []
    if served.teardown:
        keys.append(_command_key("teardown", served.teardown, "Runs before a worktree is removed."))
    if served.variables:
        texts = {name: redirection.text for name, redirection in served.variables.items()}
        sources = [f"{name}: from {own.variable.file}" for name, own in served.variables.items()]
        meaning = "For every command in a workspace. These lead it to its own services, after `moorage up`."
        keys.append(Key("env", texts, meaning, sources))
    if served.for_the_check and has_a_check:
        meaning = "These are up while the check runs, since [env] leads it to them."
        keys.append(Key("land", {"services": served.for_the_check}, meaning))
    for key in keys:
        key.goes_with_the_services = True
    if served.services:
        tables = {service.name: service.table for service in served.services}
        sources = [f"{service.name}: from {service.source}" for service in served.services]
        meaning = "`moorage up` starts these in a worktree, each on a port of its own."
        keys.append(Key("services", tables, meaning, sources))
    return keys


def _command_key(name: str, lines: list[Line], meaning: str) -> Key:
    command = " && ".join(line.command for line in lines)
    return Key(
        name, command, meaning, [f"`{excerpt(line.command, 70)}`: from {line.source}" for line in lines]
    )


def _comments_of(key: Key) -> str:
    return "".join(f"# {comment}\n" for comment in key.comments)


def _text_of(key: Key) -> str:
    import tomlkit

    return _comments_of(key) + tomlkit.dumps({key.name: key.value})


def text_of(drafted: Draft) -> str:
    paragraphs = [_text_of(key) for key in drafted.keys]
    if drafted.notes:
        paragraphs.insert(0, "".join(f"# Note: {note}\n" for note in drafted.notes))
    return "\n".join(paragraphs)


def for_empty_keys(drafted: Draft, text: str) -> list[Key]:
    """The drafted keys that a file's text lacks, or leaves empty."""
    import tomllib

    present = tomllib.loads(text)
    keys = []
    for key in drafted.keys:
        if key.goes_with_the_services and present.get("services"):
            continue
        written_value = present.get(key.name)
        if key.name in ("env", "land") and written_value:
            lacking = {name: value for name, value in key.value.items() if not written_value.get(name)}
            keys.append(replace(key, value=lacking))
        elif not written_value:
            keys.append(key)
    return [key for key in keys if key.value]


def offer(keys: list[Key]) -> str:
    return "\n".join(map(_text_of, keys))


def filled(text: str, keys: list[Key]) -> str:
    """The file's text with these keys in it. All else stays as it was written."""
    import tomllib

    present = tomllib.loads(text)
    plain = []
    tables = []
    for key in keys:
        if key.name == "services" and "services" in present:
            # No table can be added to `services = {}`. Its comment stays.
            text = re.sub(r"""(?m)^[ \t]*["']?services["']?[ \t]*=[ \t]*\{[ \t]*\}[ \t]*""", "", text)
            tables.append(key)
        elif key.name in present:
            text = _with_its_comments(_filled_in_place(text, key), key)
        elif isinstance(key.value, dict):
            tables.append(key)
        else:
            plain.append(key)
    # In TOML a plain key must come before every table.
    paragraphs = [offer(plain), text.strip("\r\n") + "\n", offer(tables)]
    return "\n".join(paragraph for paragraph in paragraphs if paragraph.strip())


def _filled_in_place(text: str, key: Key) -> str:
    import tomlkit

    document: Any = tomlkit.parse(text)
    if isinstance(key.value, dict):
        for name, value in key.value.items():
            _set(document[key.name], name, value)
    else:
        _set(document, key.name, key.value)
    return tomlkit.dumps(document)


def _set(table: Any, name: str, value: Any) -> None:
    if isinstance(table.get(name), list):  # An empty list may hold comments.
        table[name].extend(value)
    else:
        table[name] = value


def _with_its_comments(text: str, key: Key) -> str:
    """Where its lines came from, over the key's first line."""
    import tomllib

    sources = "".join(f"# {_one_line(source)}\n" for source in key.sources)
    for line in re.finditer(rf"""(?m)^[ \t]*\[?["']?{key.name}["']?[ \t]*[=\].]""", text):
        commented = text[: line.start()] + sources + text[line.start() :]
        if tomllib.loads(commented) == tomllib.loads(text):  # Else that line is inside a long string.
            return commented
    return text
