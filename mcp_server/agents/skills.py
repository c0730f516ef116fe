"""Claude's and Codex's skills and commands: the project's, the user's, and those of installed plugins."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mcp_server.base import limited_files
from mcp_server.base.errors import MoorageError
from mcp_server.host.wire import excerpt

MAX_BYTES = 256 * 1024
_MOST_BRACKETS = 200
_PLUGIN_FOLDERS = {"cache/*/*/*": -2, "cache/*": -1, "marketplaces/*/*/*": -1, "marketplaces/*": -1}
"""Where plugins are, and which part of such a path is the plugin's name."""

Kind = Literal["skill", "command"]
Scope = Literal["project", "user", "plugin"]


@dataclass(frozen=True)
class Skill:
    name: str
    kind: Kind
    scope: Scope
    path: Path
    description: str = ""
    body: str = ""
    """Empty if the file cannot be used."""
    problem: str | None = None
    user_invocable: bool = True


def discover(root: Path | None, environment: Mapping[str, str]) -> list[Skill]:
    """By name. Where a name or a file is found twice, the project's wins, then the user's, then the newest plugin's."""
    by_name: dict[str, Skill] = {}
    read_paths: set[str] = set()
    for scope, folder, prefix in _places(root, environment):
        for kind, path, name in _files(folder):
            real_path = os.path.realpath(path)
            if real_path in read_paths or not os.path.isfile(path):
                continue
            read_paths.add(real_path)
            skill = _read(kind, scope, path, prefix, name)
            by_name.setdefault(skill.name.casefold(), skill)
    return [by_name[name] for name in sorted(by_name)]


def _places(root: Path | None, environment: Mapping[str, str]) -> list[tuple[Scope, Path, str]]:
    """The folders to look in, in the order in which they win, each with the prefix of its skills' names."""
    claude_home = Path(environment.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    codex_home = Path(environment.get("CODEX_HOME") or Path.home() / ".codex")
    places: list[tuple[Scope, Path, str]] = []
    if root:
        places += [("project", root / name, "") for name in (".claude", ".agents", ".codex")]
    places += [("user", folder, "") for folder in (claude_home, Path.home() / ".agents", codex_home)]
    places += [("plugin", folder, f"{name}:") for folder, name in _plugins(claude_home / "plugins")]
    return places


def instructions(root: Path, environment: Mapping[str, str], name: str, prompt: str) -> str:
    """What applying a skill adds to the system prompt."""
    skills = discover(root, environment)
    wanted = name.removeprefix("/").casefold()
    matches = [skill for skill in skills if skill.name.casefold() == wanted]
    if not matches:  # It may have been named without its prefix.
        matches = [skill for skill in skills if skill.name.casefold().endswith(f":{wanted}")]
    if not matches:
        raise MoorageError("NOT_FOUND", f"There is no skill {excerpt(name, 80)!r}.", "See skill.list.")
    if len(matches) > 1:
        names = ", ".join(skill.name for skill in matches[:10])
        raise MoorageError("INVALID_ARGUMENT", f"{name!r} could be any of: {names}.", "Give the whole name.")
    (skill,) = matches
    if not skill.body:
        raise MoorageError("INVALID_ARGUMENT", f"{skill.path} {skill.problem}.", "Correct that file.")
    if skill.body.count("$ARGUMENTS") * len(prompt) > 4 * MAX_BYTES:
        raise MoorageError(
            "LIMIT_EXCEEDED", "With the prompt filled in, the skill is over 1 MiB.", "Send less."
        )
    body = skill.body.replace("$ARGUMENTS", prompt)
    return f"Apply the skill {skill.name}, whose files are in {skill.path.parent}:\n\n{body}"


def _files(folder: Path) -> Iterator[tuple[Kind, Path, str]]:
    for path in sorted(folder.glob("skills/*/[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]")):
        yield "skill", path, path.parent.name
    for path in sorted(folder.glob("commands/**/*.[Mm][Dd]")):
        yield "command", path, ":".join(path.relative_to(folder / "commands").with_suffix("").parts)


def _plugins(top: Path) -> Iterator[tuple[Path, str]]:
    """A plugin is often there twice: installed as cache/MARKET/NAME/VERSION, and in its marketplace's clone."""
    for pattern, named_by in _PLUGIN_FOLDERS.items():
        folders = [folder for folder in top.glob(pattern) if folder.is_dir()]
        for folder in sorted(folders, key=os.path.getmtime, reverse=True):
            name = folder.parts[named_by]
            # The manifest is optional.
            with suppress(MoorageError, OSError, RecursionError, ValueError, LookupError, TypeError):
                manifest = json.loads(limited_files.read_text(folder / ".claude-plugin/plugin.json"))
                name = manifest["name"]
            yield folder, excerpt(str(name), 100)


def _read(kind: Kind, scope: Scope, path: Path, prefix: str, name: str) -> Skill:
    # A cloned repository's skill may be a link to any private file, and this text leaves the machine.
    if path.resolve().suffix.lower() != ".md":
        return Skill(prefix + name, kind, scope, path, problem="is a link to a file that is not Markdown")
    try:
        if path.stat().st_size > MAX_BYTES:
            return Skill(prefix + name, kind, scope, path, problem="is over the limit of 256 KiB")
        text = path.read_text("utf-8-sig").strip()
    except UnicodeDecodeError:
        return Skill(prefix + name, kind, scope, path, problem="is not UTF-8 text")
    except OSError as failure:
        return Skill(prefix + name, kind, scope, path, problem=f"cannot be read ({failure.strerror})")
    fields, body, problem = _split(text)
    if kind == "skill" and isinstance(fields.get("name"), str):
        name = excerpt(fields["name"].strip(), 100) or name
    description = fields.get("description")
    if not isinstance(description, str):
        description = body.partition("\n")[0].lstrip("# ")
    if not problem and not body:
        problem = "holds no instructions"
    return Skill(
        prefix + name,
        kind,
        scope,
        path,
        description=excerpt(" ".join(description.split()), 500),
        body=body,
        problem=problem,
        user_invocable=fields.get("user-invocable") is not False,
    )


def _split(text: str) -> tuple[dict[str, Any], str, str | None]:
    """The front matter, the body, and any fault. Claude accepts front matter that YAML does not, so the body stands."""
    import yaml
    from frontmatter.default_handlers import YAMLHandler

    handler: Any = YAMLHandler()
    if not handler.detect(text):
        return {}, text, None
    try:
        head, body = handler.split(text)
    except ValueError:
        return {}, "", "has front matter with no closing ---"
    body = body.strip()
    # On deep nesting the compiled loader crashes the process, and the pure one takes quadratic time.
    if head.count("[") + head.count("{") > _MOST_BRACKETS:
        return {}, body, f"has over {_MOST_BRACKETS} brackets in its front matter, so it was ignored"
    with suppress(yaml.YAMLError, ValueError, RecursionError):
        written = handler.load(head, Loader=yaml.SafeLoader) or {}
        if isinstance(written, dict):
            fields = {str(key).lower().replace("_", "-"): value for key, value in written.items()}
            return fields, body, None
    return {}, body, "has front matter that is not a YAML mapping, so it was ignored"
