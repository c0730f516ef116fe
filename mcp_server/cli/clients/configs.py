"""Reading and changing our entry in a client's config file, and nothing else in it."""

import codecs
import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from mcp_server.base import limited_files
from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.cli.clients import splicing
from mcp_server.cli.clients.known import SERVER, Entry


def load(path: Path) -> dict[str, Any]:
    """The whole file; nothing if it is absent or blank."""
    return read(path)[1]


def table_at(data: dict[str, Any], *keys: str) -> dict[str, Any] | None:
    """The table that these keys lead to; None if one of them is absent or holds something else."""
    for key in keys:
        inner = data.get(key)
        if not isinstance(inner, dict):
            return None
        data = inner
    return data


def entry_in(path: Path, table: str) -> Entry | None:
    return _entry(path, load(path), table)


def render(path: Path, table: str, entry: Entry) -> str:
    """A file in `path`'s format that holds only this entry."""
    return _edit(path, "", table, entry)


def store(path: Path, table: str, entry: Entry | None, *, private: bool = False) -> bool:
    """Set our entry, or with None remove it, and say whether that changed the file. A new one may be `private`."""
    text, before = read(path)
    if _entry(path, before, table) == entry:
        return False
    try:
        edited = _edit(path, text, table, entry)
        after = parse(path, edited)
        data = edited.encode()
    except ValueError as problem:
        raise left_alone(path, f"cannot be edited safely: {problem}") from None
    if _entry(path, after, table) != entry or _others(after, table) != _others(before, table):
        raise left_alone(path, "cannot be edited without changing something else in it")
    write(path, data, private=private)
    return True


def write(path: Path, data: bytes, *, private: bool) -> None:
    target = Path(os.path.realpath(path))  # A link into someone's dotfiles stays a link.
    if not target.exists():
        write_atomic(target, data, mode=0o600 if private else None)
        return
    if not os.access(target, os.W_OK):
        raise left_alone(path, "is read-only")
    if target.read_bytes().startswith(codecs.BOM_UTF8):
        data = codecs.BOM_UTF8 + data
    write_atomic(target, data)


def read(path: Path) -> tuple[str, dict[str, Any]]:
    """The file's text, and what it holds."""
    try:
        text = limited_files.read_bytes(path, 128 * limited_files.MIB).decode("utf-8-sig")
        data = parse(path, text)
    except FileNotFoundError:
        return "", {}
    except OSError as problem:
        raise left_alone(path, f"cannot be read: {problem.strerror}") from None
    except UnicodeDecodeError:
        raise left_alone(path, "is not UTF-8") from None
    except (ValueError, RecursionError) as problem:
        raise left_alone(path, f"is not valid {path.suffix[1:].upper()}: {problem}") from None
    if not isinstance(data, dict):
        raise left_alone(path, "does not hold a JSON object")
    return text, data


def parse(path: Path, text: str) -> Any:
    if path.suffix == ".toml":
        return tomllib.loads(text)
    return json.loads(splicing.as_json(text).strip() or "{}")


def _entry(path: Path, data: dict[str, Any], table: str) -> Entry | None:
    servers = data.get(table, {})
    if not isinstance(servers, dict) or not isinstance(servers.get(SERVER, {}), dict):
        raise left_alone(path, f"has a `{table}` that does not map names to servers")
    return servers.get(SERVER)


def _others(data: dict[str, Any], table: str) -> str:
    """Everything but our entry. As text, because NaN equals nothing."""
    servers = {name: server for name, server in data.get(table, {}).items() if name != SERVER}
    return json.dumps({**data, table: servers}, sort_keys=True, default=str)


def _edit(path: Path, text: str, table: str, entry: Entry | None) -> str:
    if path.suffix == ".toml":
        return _edit_toml(text, table, entry)
    if entry is None:
        return splicing.remove(text, (table, SERVER))
    if not splicing.as_json(text).strip():  # It is blank, or holds only comments.
        text += "{}\n"
    return splicing.put(text, (table, SERVER), entry)


def _edit_toml(text: str, table: str, entry: Entry | None) -> str:
    import tomlkit.items

    head, tail = _split_after_entry(text, table)
    document: Any = tomlkit.parse(head)
    if entry is None:
        del document[table][SERVER]
        edited = re.sub(r"(\r?\n)\r?\n\Z", r"\1", tomlkit.dumps(document))
    elif SERVER in document.get(table, {}) or isinstance(document.get(table), tomlkit.items.InlineTable):
        _update(document[table], {SERVER: entry})
        for key in set(document[table][SERVER]) - set(entry):
            del document[table][SERVER][key]
        edited = tomlkit.dumps(document)
    else:
        edited = _with_blank_line_after(text) + tomlkit.dumps({table: {SERVER: entry}})
    is_all_crlf = "\r\n" in text and not re.search(r"(?<!\r)\n", text)
    if is_all_crlf:
        edited = re.sub(r"\r?\n", "\r\n", edited)
    return edited + tail


def _with_blank_line_after(text: str) -> str:
    if not text:
        return ""
    if text.endswith("\n"):
        return text + "\n"
    return text + "\n\n"


def _split_after_entry(text: str, table: str) -> tuple[str, str]:
    """tomlkit counts the comments above a heading as part of the table before, and would delete them with ours."""
    lines = text.splitlines(keepends=True)
    our_last_line = 0
    is_in_our_entry = False
    for number, line in enumerate(map(str.strip, lines), 1):
        if line.startswith("["):
            is_in_our_entry = bool(re.match(rf"""\[\s*{table}\s*\.\s*["']?{SERVER}["']?\s*[.\]]""", line))
        if is_in_our_entry and line and not line.startswith("#"):
            our_last_line = number
    if not our_last_line:
        return text, ""
    return "".join(lines[:our_last_line]), "".join(lines[our_last_line:])


def _update(table: Any, values: dict[str, Any]) -> None:
    """Key by key, so that comments among them stay."""
    for key, value in values.items():
        if isinstance(value, dict) and isinstance(table.get(key), dict):
            _update(table[key], value)
        elif table.get(key) != value:
            table[key] = value


def left_alone(path: Path, why: str) -> MoorageError:
    return MoorageError(
        "INVALID_DOCUMENT",
        f"{path} {why}. It was left alone.",
        "Correct it, or edit it by hand: `moorage install CLIENT --print` shows the entry, and "
        "`--no-hooks` leaves the hooks out.",
    )
