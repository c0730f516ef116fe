"""Reading and changing our hooks in one of a client's settings files, and nothing else in it.

The file has a list of **entries** for each event, at `hooks.EVENT`. An entry is a **handler**, which names a command,
or a group of handlers. A handler is ours if all that it does is run `moorage hook CLIENT`.
"""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mcp_server.base.state_directory import state_directory
from mcp_server.cli.clients import configs, known, splicing
from mcp_server.cli.hook_events import CURSOR, GEMINI, ClientHooks

_NEVER_FAILS = ["||", "true"]
"""If Moorage has been removed, the shell's exit code would make Gemini CLI refuse every command."""
_HOME = "MOORAGE_HOME="


class Command(NamedTuple):
    """The parts of one of our handlers' commands. `home` is empty for the default state directory."""

    program: list[str]
    home: str


class Handler(NamedTuple):
    """One of ours. `keys` lead to it in the file, and `entry` is it or its group."""

    event: str
    keys: tuple[splicing.Key, ...]
    entry: dict[str, Any]
    command: Command


def handlers_in(path: Path, client: ClientHooks) -> list[Handler]:
    return list(_ours(_events(path, configs.load(path)), client))


def entries_for(client: ClientHooks, command: Command) -> dict[str, dict[str, object]]:
    """Our entry for each event."""
    words = [*command.program, "hook", client.name]
    if command.home:
        words = ["env", _HOME + command.home, *words]
    line = shlex.join(words)
    if client is GEMINI:
        line = line.replace("$", "$''")  # It expands $NAME in its settings, even between a shell's quotes.
        line = " ".join([line, *_NEVER_FAILS])
    return {name: client.entry(event, line) for name, event in client.events.items()}


def command_here(old: list[Handler]) -> Command:
    """This installation's. As in the server's entry, a state directory stays unless this shell chooses one."""
    home = old[0].command.home if old else ""
    if known.shell_chooses_home():
        home = str(state_directory(os.environ))
    return Command(known.program(), home)


def edited(path: Path, client: ClientHooks, *, remove: bool = False) -> str | None:
    """The file's text with our hooks as they should be, or without them. None if it is so already."""
    text, data = configs.read(path)
    old = list(_ours(_events(path, data), client))
    wanted = {} if remove else entries_for(client, command_here(old))
    try:
        new_text = text
        for event in dict.fromkeys([*wanted, *(handler.event for handler in old)]):
            new_text = _with_entry(path, new_text, client, event, wanted.get(event))
        if new_text == text:
            return None
        new_text = _without_leftovers(path, new_text, client)
        new_text.encode()
    except ValueError as problem:
        raise configs.left_alone(path, f"cannot be edited safely: {problem}") from None
    return new_text


def _with_entry(path: Path, text: str, client: ClientHooks, event: str, entry: object) -> str:
    """The text in which `entry` is our only one for this event. With None, we have none there."""
    entries = _events(path, configs.parse(path, text)).get(event, [])
    if not isinstance(entries, list):
        raise ValueError(f"its `hooks.{event}` is not a list")
    ours = list(_ours({event: entries}, client))
    whole_entries = [handler for handler in ours if handler.entry.get("hooks", [0])[1:] == []]
    # Ours keeps its position, since Codex's trust in each hook is tied to that hook's position.
    kept = whole_entries[0] if entry and whole_entries else None
    if kept and kept.entry != entry:
        text = splicing.put(text, kept.keys[:3], entry)
    elif entry and not kept:
        text = _append(path, text, client, event, entry)
    for handler in reversed(ours):
        if handler is not kept:
            text = _remove(path, text, handler.keys)
    return text


def _append(path: Path, text: str, client: ClientHooks, event: str, entry: object) -> str:
    data = configs.parse(path, text)
    if not splicing.as_json(text).strip():  # It is blank, or holds only comments.
        text += "{}\n"
    if client is CURSOR and "version" not in data:
        text = splicing.put(text, ["version"], 1)
    entries = _events(path, data).get(event)
    if entries is None:
        return splicing.put(text, ["hooks", event], [entry])
    return splicing.put(text, ["hooks", event, len(entries)], entry)


def _remove(path: Path, text: str, keys: tuple[splicing.Key, ...]) -> str:
    """Remove a handler, and whatever held it alone. What holds a comment stays."""
    text = splicing.remove(text, keys)
    is_in_a_group = len(keys) > 3
    if is_in_a_group and not configs.parse(path, text)["hooks"][keys[1]][keys[2]]["hooks"]:
        text = splicing.remove(text, keys[:3])
    for holder in (keys[:2], keys[:1]):
        if splicing.text_at(text, holder) not in ("[]", "{}"):
            break
        text = splicing.remove(text, holder)
    return text


def _without_leftovers(path: Path, text: str, client: ClientHooks) -> str:
    if client is CURSOR and configs.parse(path, text) == {"version": 1}:
        return splicing.remove(text, ["version"])
    return text


def _events(path: Path, data: dict[str, Any]) -> dict[str, Any]:
    events = data.get("hooks", {})
    if not isinstance(events, dict):
        raise configs.left_alone(path, "has a `hooks` that does not map events to hooks")
    return events


def _ours(events: dict[str, Any], client: ClientHooks) -> Iterator[Handler]:
    for event, entries in events.items():
        for index, entry in _objects_in(entries):
            handlers: dict[tuple[splicing.Key, ...], dict[str, Any]] = {(): entry}
            if "hooks" in entry:
                handlers = {("hooks", inner): each for inner, each in _objects_in(entry["hooks"])}
            for inner_keys, handler in handlers.items():
                command = _as_ours(str(handler.get("command")), client)
                if command:
                    yield Handler(event, ("hooks", event, index, *inner_keys), entry, command)


def _objects_in(items: object) -> list[tuple[int, dict[str, Any]]]:
    if not isinstance(items, list):
        return []
    return [(index, item) for index, item in enumerate(items) if isinstance(item, dict)]


def _as_ours(line: str, client: ClientHooks) -> Command | None:
    try:
        words = shlex.split(line)
    except ValueError:
        return None
    if words[-2:] == _NEVER_FAILS:
        words = words[:-2]
    if words[-2:] != ["hook", client.name]:
        return None
    program = words[:-2]
    home = ""
    if len(program) > 2 and program[0] == "env" and program[1].startswith(_HOME):
        home = program[1].removeprefix(_HOME)
        program = program[2:]
    is_the_script = len(program) == 1 and Path(program[0]).name == "moorage"
    if is_the_script or program[1:] == known.AS_A_MODULE:
        return Command(program, home)
    return None
