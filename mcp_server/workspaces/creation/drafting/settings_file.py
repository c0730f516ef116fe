"""The text of a drafted `.moorage.toml`. A comment over each key says where its lines came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mcp_server.base.invisible import made_visible
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import excerpt, printable
from mcp_server.workspaces import repository
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.creation import copied_files
from mcp_server.workspaces.creation.drafting import commands, ecosystems, services, written
from mcp_server.workspaces.creation.drafting.project import Line, Project


@dataclass
class Key:
    name: str
    value: Any
    meaning: str
    sources: list[str] = field(default_factory=list)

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


def draft(primary: Workspace, environment: Mapping[str, str]) -> Draft:
    project = Project(primary.root, repository.with_git(primary).git_dir)
    ci = written.ci_steps(project)
    parts = ecosystems.parts_of(project, ci)
    drafted = commands.draft(project, parts, ci, environment.get("PATH"))
    secret_files = copied_files.ignored_matching(primary, [".env*", "!.env*/"])
    to_copy = [project_settings.literal(path) for path in secret_files if path.isprintable()]
    keys = [
        Key("copy", to_copy, "Ignored files to copy into each new worktree, as gitignore patterns."),
        _command_key("setup", drafted.setup, "Runs in each new worktree. Later commands there wait for it."),
        Key("caches", [], "Ignored files that cleanup may delete unasked, besides the well-known caches."),
        _command_key("check", drafted.check, "Must pass before a branch lands."),
    ]
    if drafted_services := services.services_of(primary.root):
        keys.append(
            Key(
                "services",
                drafted_services,
                "`moorage up` starts these in a worktree, each on a port of its own.",
            )
        )
    return Draft(keys, [_one_line(note) for note in project.notes])


def _command_key(name: str, lines: list[Line], meaning: str) -> Key:
    command = " && ".join(line.command for line in lines)
    return Key(
        name, command, meaning, [f"`{excerpt(line.command, 70)}`: from {line.source}" for line in lines]
    )


def _text_of(key: Key) -> str:
    import tomlkit

    comments = "".join(f"# {comment}\n" for comment in key.comments)
    return comments + tomlkit.dumps({key.name: key.value})


def text_of(drafted: Draft) -> str:
    paragraphs = [_text_of(key) for key in drafted.keys]
    if drafted.notes:
        paragraphs.insert(0, "".join(f"# Note: {note}\n" for note in drafted.notes))
    return "\n".join(paragraphs)


def for_empty_keys(drafted: Draft, text: str) -> list[Key]:
    """The drafted keys that a file's text lacks, or leaves empty."""
    import tomllib

    present = tomllib.loads(text)
    return [key for key in drafted.keys if key.value and not present.get(key.name)]


def offer(keys: list[Key]) -> str:
    return "\n".join(map(_text_of, keys))


def filled(text: str, keys: list[Key]) -> str:
    """The file's text with these keys in it. All else stays as it was written."""
    import tomlkit

    document = tomlkit.parse(text)
    for key in keys:
        document.pop(key.name, None)
    plain = [key for key in keys if not isinstance(key.value, dict)]
    tables = [key for key in keys if isinstance(key.value, dict)]
    # In TOML a plain key must come before every table.
    paragraphs = [offer(plain), tomlkit.dumps(document).strip("\r\n") + "\n", offer(tables)]
    return "\n".join(paragraph for paragraph in paragraphs if paragraph.strip())
