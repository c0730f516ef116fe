"""The files that entries come from and go to: Markdown with front matter, plain Markdown, and JSON Lines."""

import codecs
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mcp_server.base import generated, limited_files
from mcp_server.base.config import describe
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import Secrets
from mcp_server.host.wire import Model, excerpt, printable
from mcp_server.knowledge.models import Draft, Entry

MARKDOWN = (".md", ".markdown", ".mdc")
JSON_LINES = (".jsonl", ".ndjson", ".json")
MAX_FRONT_MATTER = 64 * 1024
MAX_FILE_BYTES = 64 * 1024 * 1024
ENTRY_ID = re.compile(r"kn-[0-9a-f]{12}")

_FIELDS = {name.replace("_", ""): name for name in (*Draft.model_fields, "id", "project")}
_FRONT_MATTER = re.compile(r"---[ \t]*+\n(.*?)^---[ \t]*+$\n?", re.DOTALL | re.MULTILINE)

Mask = Callable[[str], str]


@dataclass(frozen=True)
class Item:
    """An entry in a file."""

    draft: Draft
    file: Path
    origin: str | None
    """What stays the same when its text is edited: its id, or its section's place."""
    project: str | None = None
    ignored: tuple[str, ...] = ()
    """The names of fields that entries don't have."""


class Problem(Model):
    path: str
    line: int | None = None
    message: str


def files_under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, inner, names in os.walk(path):
        inner[:] = sorted(
            name for name in inner if not name.startswith(".") and not generated.FOLDERS.match(name)
        )
        yield from (
            Path(folder, name)
            for name in sorted(names)
            if name.lower().endswith(MARKDOWN + JSON_LINES) and _holds_entries(Path(folder, name))
        )


def _holds_entries(file: Path) -> bool:
    """A folder's `.json` files are mostly other programs', so only an array of objects with a content counts."""
    if file.suffix.lower() != ".json":
        return True
    with suppress(OSError, MoorageError):
        data = limited_files.read_bytes(file, MAX_FILE_BYTES).removeprefix(codecs.BOM_UTF8)
        return bool(re.match(rb"\s*\[\s*\{", data) and re.search(rb'(?i)"content"\s*:', data))
    return False


def read(file: Path, secrets: Secrets | None = None) -> Iterator[Item | Problem]:
    """What is derived from an entry's text (a title, a tag, an origin) is masked before it is cut."""
    mask = (secrets or Secrets()).mask
    try:
        if not file.is_file() or file.suffix.lower() not in MARKDOWN + JSON_LINES:
            yield _problem(file, None, f"is not a file whose name ends in {', '.join(MARKDOWN + JSON_LINES)}")
        elif file.stat().st_size > MAX_FILE_BYTES:
            yield _problem(file, None, "is over the limit of 64 MiB; split it")
        elif file.suffix.lower() in JSON_LINES:
            yield from _json_lines(file, mask)
        else:
            yield from _markdown(file, mask, file.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        yield _problem(file, None, "is not UTF-8; save it as UTF-8")
    except OSError as failure:
        yield _problem(file, None, f"cannot be read: {failure.strerror}")


def _problem(file: Path, line: int | None, message: str) -> Problem:
    return Problem(path=str(file), line=line, message=Secrets().mask(message))


def _json_lines(file: Path, mask: Mask) -> Iterator[Item | Problem]:
    data = file.read_bytes().removeprefix(codecs.BOM_UTF8)
    is_array = data.lstrip().startswith(b"[") and data.rstrip().endswith(b"]")
    if is_array or file.suffix.lower() == ".json":
        try:
            whole = json.loads(data.decode())
        except (json.JSONDecodeError, RecursionError) as failure:
            if is_array:
                yield _problem(
                    file,
                    getattr(failure, "lineno", None),
                    f"is not valid JSON: {getattr(failure, 'msg', 'too deep')}",
                )
                return
        else:
            yield from (_item(file, mask, None, each) for each in (whole if is_array else [whole]))
            return
    # Each line is decoded alone, so that a bad byte costs one entry.
    for number, line in enumerate(data.splitlines(), 1):
        try:
            if text := line.decode().strip():
                yield _item(file, mask, number, json.loads(text))
        except UnicodeDecodeError:
            yield _problem(file, number, "is not UTF-8; save the file as UTF-8")
        except (ValueError, RecursionError) as failure:
            yield _problem(
                file, number, f"is not one JSON object on one line: {getattr(failure, 'msg', 'too deep')}"
            )


def _markdown(file: Path, mask: Mask, text: str) -> Iterator[Item | Problem]:
    import yaml

    start = len(text) - len(text.lstrip())
    if text[start:].partition("\n")[0].rstrip() != "---":
        yield from _sections(file, mask, text)
        return
    if not (found := _FRONT_MATTER.match(text, start)):
        yield _problem(file, 1, "its front matter is never closed by a line of ---")
        return
    if not any(
        _field(name) in ("id", "title", "kind")
        for name in re.findall(r"""(?m)(?:^|[{,])\s*["']?([\w -]+)["']?\s*:""", found[1])
    ):
        # It is some other tool's front matter, which need not be valid YAML: Cursor writes `globs: **/*.ts`.
        yield from _sections(file, mask, "\n" * text.count("\n", 0, found.end()) + text[found.end() :])
        return
    try:
        if len(found[1]) > MAX_FRONT_MATTER:
            raise yaml.MarkedYAMLError(problem="it is over the limit of 64 KiB")
        head = re.sub(r"(?m)^(globs:[ \t]*)\*.*", r"\1", found[1])
        if "*" in head and any(
            isinstance(token, yaml.AliasToken) for token in yaml.scan(head, yaml.BaseLoader)
        ):
            raise yaml.MarkedYAMLError(problem="it has an alias (*name), which could expand without end")
        # These loaders read every value as text, so `title: 404` and `tags: [no]` mean what they say.
        # The quick one has no guard against deep nesting, so it gets only what is too short to be deep.
        quick = len(found[1]) < 2048 and yaml.__with_libyaml__
        fields = yaml.load(head, yaml.CBaseLoader if quick else yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError) as failure:
        mark, why = getattr(failure, "problem_mark", None), getattr(failure, "problem", "it cannot be read")
        line = text.count("\n", 0, start) + 2 + (mark.line if mark else 0)
        yield _problem(
            file, line, f"its front matter is not valid YAML: {why}; quote a value that has a colon"
        )
        return
    if not isinstance(fields, dict):
        yield _problem(file, 2, "its front matter is not a list of `name: value` lines")
    elif any(_field(name) in ("id", "title", "kind") for name in fields):
        title = next((value for name, value in fields.items() if _field(name) == "title"), None)
        origin = mask(f"{file} > {title}") if isinstance(title, str) else None
        yield _item(file, mask, None, {**fields, "content": text[found.end() :]}, origin)
    else:  # It is some other tool's front matter.
        yield from _sections(file, mask, "\n" * text.count("\n", 0, found.end()) + text[found.end() :])


def _sections(file: Path, mask: Mask, text: str) -> Iterator[Item | Problem]:
    """One entry for each heading that has text of its own. The headings between it and the top are its tags."""
    from markdown_it import MarkdownIt

    tokens = MarkdownIt().disable(["inline", "text_join"]).parse(text)
    lines = text.split("\n")
    headings = [(0, 0, 0, file.name)] + [
        (token.map[0], token.map[1], int(token.tag[1]), tokens[position + 1].content)
        for position, token in enumerate(tokens)
        if token.type == "heading_open" and token.level == 0 and token.map
    ]
    ends = [heading[0] for heading in headings[1:]] + [len(lines)]
    trail: dict[int, str] = {}
    seen: Counter[str] = Counter()
    for (first, body, level, title), end in zip(headings, ends, strict=True):
        trail = {depth: name for depth, name in trail.items() if depth < level} | {level: title}
        place = " > ".join(trail.values())
        seen[place] += 1
        content = "\n".join(lines[body:end])
        if any(character.isalnum() for character in content):
            tags = [excerpt(mask(name), 25) for depth, name in trail.items() if 1 < depth < level]
            fields = {"title": title, "content": content, "tags": tags, "sourceRef": place}
            yield _item(file, mask, first + 1, fields, mask(f"{file.parent}/{place} #{seen[place]}"))


def _field(name: str) -> str | None:
    return _FIELDS.get(re.sub(r"[\s_-]", "", name).lower())


def _item(file: Path, mask: Mask, line: int | None, given: Any, origin: str | None = None) -> Item | Problem:
    if not isinstance(given, dict):
        return _problem(file, line, "is not a JSON object")
    fields = {
        field: value for name, value in given.items() if (field := _field(name)) and value not in (None, "")
    }
    if any(_field(name) == "content" for name in given) and not str(fields.get("content", "")).strip():
        fields["content"] = fields.get("title", "")  # A rule of one line needs no more than its title.
    entry_id, project = fields.pop("id", None), fields.pop("project", None)
    for name in ("kind", "confidence"):
        if isinstance(fields.get(name), str):
            fields[name] = re.sub(r"[\s-]", "_", fields[name].strip().lower())
    if isinstance(fields.get("tags"), str):
        fields["tags"] = fields["tags"].split(",")
    if isinstance(fields.get("content"), str) and not str(fields.get("title", "")).strip():
        # Masked before it is cut, since half a secret would no longer be recognised.
        first_line = mask(fields["content"].strip().partition("\n")[0][:4096])
        fields["title"] = excerpt(first_line.lstrip("# "), 80) or "Untitled"
    tags = fields.get("tags")
    texts = [*fields.values(), project, *(tags if isinstance(tags, list) else [])]
    if any(isinstance(text, str) and printable(text) != text for text in texts):
        return _problem(file, line, "holds a NUL or half of a surrogate pair; save the file as UTF-8")
    try:
        draft = Draft.model_validate({"kind": "convention", "title": "Untitled", **fields})
    except ValidationError as invalid:
        return _problem(file, line, describe(invalid))
    return Item(
        draft,
        file,
        entry_id if isinstance(entry_id, str) and ENTRY_ID.fullmatch(entry_id) else origin,
        excerpt(mask(project)) if isinstance(project, str) else None,
        tuple(excerpt(mask(name), 40) for name in given if not _field(name)),
    )


def as_markdown(entry: Entry, entry_id: str) -> str:
    """Counts and dates are left out: they differ from one machine to the next, and would churn in git."""
    import yaml

    fields = {
        "id": entry_id,
        **entry.model_dump(include={"title", "kind", "tags", "confidence", "source_ref", "reasoning"}),
        "project": entry.source_project_name,
    }
    front_matter = yaml.dump(
        {name: value for name, value in fields.items() if value},
        Dumper=yaml.SafeDumper,
        allow_unicode=True,
        sort_keys=False,
        width=10_000,
    )
    return f"---\n{front_matter}---\n\n{entry.content}\n"
