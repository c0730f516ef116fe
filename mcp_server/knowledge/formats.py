"""The files that entries come from and go to: Markdown with front matter, plain Markdown, and JSON Lines."""

import codecs
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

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

_MOST_QUICKLY_LOADED = 2048
_FIELDS = {name.replace("_", ""): name for name in (*Draft.model_fields, "id", "project")}
_FRONT_MATTER = re.compile(r"---[ \t]*+\n(.*?)^---[ \t]*+$\n?", re.DOTALL | re.MULTILINE)
_FIELD_NAME = re.compile(r"""(?m)(?:^|[{,])\s*["']?([\w -]+)["']?\s*:""")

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
    """A file itself, or a folder's files of entries. Hidden and generated folders are passed over."""
    if not path.is_dir():
        yield path
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted(
            name for name in subfolders if not name.startswith(".") and not generated.FOLDERS.match(name)
        )
        for name in sorted(names):
            file = Path(folder, name)
            if name.lower().endswith(MARKDOWN + JSON_LINES) and _holds_entries(file):
                yield file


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
    """A file may also be one array of objects, and a `.json` file one object over several lines."""
    data = file.read_bytes().removeprefix(codecs.BOM_UTF8)
    is_array = data.lstrip().startswith(b"[") and data.rstrip().endswith(b"]")
    if not is_array and file.suffix.lower() != ".json":
        yield from _line_by_line(file, mask, data)
        return
    try:
        document = json.loads(data.decode())
    except (json.JSONDecodeError, RecursionError) as failure:
        if is_array:
            line = getattr(failure, "lineno", None)
            yield _problem(file, line, f"is not valid JSON: {_json_fault(failure)}")
        else:
            yield from _line_by_line(file, mask, data)
        return
    values = document if is_array else [document]
    for value in values:
        yield _item(file, mask, None, value)


def _line_by_line(file: Path, mask: Mask, data: bytes) -> Iterator[Item | Problem]:
    # Each line is decoded alone, so that a bad byte costs one entry.
    for number, line in enumerate(data.splitlines(), 1):
        try:
            text = line.decode().strip()
            if text:
                yield _item(file, mask, number, json.loads(text))
        except UnicodeDecodeError:
            yield _problem(file, number, "is not UTF-8; save the file as UTF-8")
        except (ValueError, RecursionError) as failure:
            yield _problem(file, number, f"is not one JSON object on one line: {_json_fault(failure)}")


def _json_fault(failure: Exception) -> str:
    return getattr(failure, "msg", "too deep")  # A RecursionError has no `msg`.


def _markdown(file: Path, mask: Mask, text: str) -> Iterator[Item | Problem]:
    """A file with an entry's front matter is one entry. Any other has one in each section."""
    import yaml

    start = len(text) - len(text.lstrip())
    first_line = text[start:].partition("\n")[0]
    if first_line.rstrip() != "---":
        yield from _sections(file, mask, text)
        return
    match = _FRONT_MATTER.match(text, start)
    if match is None:
        yield _problem(file, 1, "its front matter is never closed by a line of ---")
        return
    front_matter = match[1]
    if not _names_an_entry(_FIELD_NAME.findall(front_matter)):
        # It is some other tool's front matter, which need not be valid YAML: Cursor writes `globs: **/*.ts`.
        yield from _sections(file, mask, _blanked_up_to(text, match.end()))
        return
    try:
        fields = _load_front_matter(front_matter)
    except (yaml.YAMLError, RecursionError) as failure:
        yield _yaml_problem(file, failure, first_line=text.count("\n", 0, start) + 2)
        return
    if not isinstance(fields, dict):
        yield _problem(file, 2, "its front matter is not a list of `name: value` lines")
    elif _names_an_entry(fields):
        origin = _origin_by_title(file, mask, fields)
        yield _item(file, mask, None, {**fields, "content": text[match.end() :]}, origin)
    else:  # It is some other tool's front matter.
        yield from _sections(file, mask, _blanked_up_to(text, match.end()))


def _origin_by_title(file: Path, mask: Mask, fields: dict[str, Any]) -> str | None:
    titles = [value for name, value in fields.items() if _field(name) == "title"]
    if titles and isinstance(titles[0], str):
        return mask(f"{file} > {titles[0]}")
    return None


def _names_an_entry(names: Iterable[str]) -> bool:
    return any(_field(name) in ("id", "title", "kind") for name in names)


def _blanked_up_to(text: str, end: int) -> str:
    """The text with empty lines in place of its start, so that the other lines keep their numbers."""
    return "\n" * text.count("\n", 0, end) + text[end:]


def _load_front_matter(front_matter: str) -> Any:
    import yaml

    if len(front_matter) > MAX_FRONT_MATTER:
        raise yaml.MarkedYAMLError(problem="it is over the limit of 64 KiB")
    without_globs = re.sub(r"(?m)^(globs:[ \t]*)\*.*", r"\1", front_matter)
    if "*" in without_globs:
        tokens = yaml.scan(without_globs, yaml.BaseLoader)
        if any(isinstance(token, yaml.AliasToken) for token in tokens):
            raise yaml.MarkedYAMLError(problem="it has an alias (*name), which could expand without end")
    # These loaders read every value as text, so `title: 404` and `tags: [no]` mean what they say.
    # The quick one has no guard against deep nesting, so it gets only what is too short to be deep.
    if len(front_matter) < _MOST_QUICKLY_LOADED and yaml.__with_libyaml__:
        return yaml.load(without_globs, yaml.CBaseLoader) or {}
    return yaml.load(without_globs, yaml.BaseLoader) or {}


def _yaml_problem(file: Path, failure: Exception, first_line: int) -> Problem:
    """`first_line` is the number, in the file, of the front matter's first line."""
    line = first_line
    if mark := getattr(failure, "problem_mark", None):
        line += mark.line
    why = getattr(failure, "problem", "it cannot be read")
    return _problem(file, line, f"its front matter is not valid YAML: {why}; quote a value that has a colon")


class _Heading(NamedTuple):
    """Lines are counted from 0."""

    line: int
    body_line: int
    level: int
    title: str


class _HeadingTokens(list[Any]):
    """Of the parser's tokens, it keeps each heading's opening and text. All would take 400 times a list's size."""

    def append(self, token: Any) -> None:
        # A token's own level is its nesting: a heading inside a list or a quotation starts no section.
        opens_heading = token.type == "heading_open" and token.level == 0
        is_headings_text = len(self) % 2 == 1
        if opens_heading or is_headings_text:
            super().append(token)


def _headings(file: Path, text: str) -> list[_Heading]:
    """The file's name comes first, as the heading of whatever stands above the others."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt()
    tokens = _HeadingTokens()
    parser.block.parse(text.replace("\0", "\ufffd"), parser, {}, tokens)
    headings = [_Heading(line=0, body_line=0, level=0, title=file.name)]
    for opening, title in zip(tokens[::2], tokens[1::2], strict=True):
        line, body_line = opening.map
        headings.append(_Heading(line, body_line, int(opening.tag[1]), title.content))
    return headings


def _sections(file: Path, mask: Mask, text: str) -> Iterator[Item | Problem]:
    """One entry for each heading that has text of its own. The headings between it and the top are its tags."""
    headings = _headings(file, text)
    lines = text.split("\n")
    ends = [heading.line for heading in headings[1:]] + [len(lines)]
    titles_by_level: dict[int, str] = {}
    repeats: Counter[str] = Counter()
    for heading, end in zip(headings, ends, strict=True):
        above = {level: title for level, title in titles_by_level.items() if level < heading.level}
        titles_by_level = above | {heading.level: heading.title}
        place = " > ".join(titles_by_level.values())
        repeats[place] += 1
        content = "\n".join(lines[heading.body_line : end])
        if not any(character.isalnum() for character in content):
            continue
        tags = [excerpt(mask(title), 25) for level, title in above.items() if level > 1]
        fields = {"title": heading.title, "content": content, "tags": tags, "sourceRef": place}
        origin = mask(f"{file.parent}/{place} #{repeats[place]}")
        yield _item(file, mask, heading.line + 1, fields, origin)


def _field(name: str) -> str | None:
    """The field that a file means by this name, in whatever case and with whatever separators."""
    return _FIELDS.get(re.sub(r"[\s_-]", "", name).lower())


def _item(file: Path, mask: Mask, line: int | None, given: Any, origin: str | None = None) -> Item | Problem:
    if not isinstance(given, dict):
        return _problem(file, line, "is not a JSON object")
    fields = _filled_fields(given)
    entry_id = fields.pop("id", None)
    project = fields.pop("project", None)
    _tidy_fields(fields, mask)
    if _holds_unprintable_text(fields, project):
        return _problem(file, line, "holds a NUL or half of a surrogate pair; save the file as UTF-8")
    try:
        draft = Draft.model_validate({"kind": "convention", "title": "Untitled", **fields})
    except ValidationError as invalid:
        return _problem(file, line, describe(invalid))
    if isinstance(entry_id, str) and ENTRY_ID.fullmatch(entry_id):
        origin = entry_id
    project_name = excerpt(mask(project)) if isinstance(project, str) else None
    ignored = tuple(excerpt(mask(name), 40) for name in given if not _field(name))
    return Item(draft, file, origin, project_name, ignored)


def _filled_fields(given: dict[str, Any]) -> dict[str, Any]:
    """The given values that are not empty, under the names that an entry has for them."""
    fields = {}
    for name, value in given.items():
        field = _field(name)
        if field and value not in (None, ""):
            fields[field] = value
    names_content = any(_field(name) == "content" for name in given)
    if names_content and _is_blank(fields, "content"):
        fields["content"] = fields.get("title", "")  # A rule of one line needs no more than its title.
    return fields


def _is_blank(fields: dict[str, Any], name: str) -> bool:
    return not str(fields.get(name, "")).strip()


def _tidy_fields(fields: dict[str, Any], mask: Mask) -> None:
    """Accept what people write by hand: `Review rule` for a kind, `a, b` for tags, and no title."""
    for name in ("kind", "confidence"):
        if isinstance(fields.get(name), str):
            fields[name] = re.sub(r"[\s-]", "_", fields[name].strip().lower())
    if isinstance(fields.get("tags"), str):
        fields["tags"] = fields["tags"].split(",")
    if isinstance(fields.get("content"), str) and _is_blank(fields, "title"):
        # Masked before it is cut, since half a secret would no longer be recognised.
        first_line = mask(fields["content"].strip().partition("\n")[0][:4096])
        fields["title"] = excerpt(first_line.lstrip("# "), 80) or "Untitled"


def _holds_unprintable_text(fields: dict[str, Any], project: Any) -> bool:
    values = [*fields.values(), project]
    if isinstance(fields.get("tags"), list):
        values += fields["tags"]
    return any(isinstance(value, str) and printable(value) != value for value in values)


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
