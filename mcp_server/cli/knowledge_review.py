"""Showing an entry in the terminal, and asking a person what becomes of it."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import typer

from mcp_server.base.errors import MoorageError
from mcp_server.base.invisible import made_visible
from mcp_server.cli.shared import Data, Person, print_json, say

CHOICES = ("publish", "edit", "reject", "skip", "quit")
STATUS_AFTER = {"publish": "published", "reject": "archived"}


def settle(me: Person, entry_id: str) -> bool:
    """Ask about one entry until it is settled or skipped. False to stop reviewing."""
    while True:
        try:
            entry = me.call("knowledge.detail", id=entry_id)["entry"]
        except MoorageError as error:  # It was erased meanwhile.
            say(error.message)
            return True
        describe(me, entry)
        choice = _choose()
        if choice == "quit":
            return False
        if choice == "skip":
            return True
        if choice == "edit":
            edit(me, entry)
            continue
        try:
            as_shown = {"title": entry["title"], "content": entry["content"]}
            report(me.call("knowledge.updateStatus", id=entry_id, status=STATUS_AFTER[choice], was=as_shown))
        except MoorageError as error:
            if error.code not in ("INVALID_STATE", "NOT_FOUND", "STALE_CHECK"):
                raise
            say(error.message)
            if error.code == "STALE_CHECK":
                continue
        return True


def _choose() -> str:
    while True:
        try:
            answer = input("\n[p]ublish, [e]dit, [r]eject, [s]kip or [q]uit? ").strip().lower()
        except EOFError:
            return "quit"
        for choice in CHOICES:
            if answer and choice.startswith(answer):
                return choice


def edit(me: Person, entry: Data) -> None:
    """Open the entry in the person's editor. After a mistake it opens again, with what they typed."""
    from mcp_server.host.wire import map_text
    from mcp_server.knowledge import formats
    from mcp_server.knowledge.models import Entry

    editor = shlex.split(os.environ.get("VISUAL") or os.environ.get("EDITOR") or "") or ["vi"]
    with tempfile.TemporaryDirectory(prefix="moorage-") as folder:
        file = Path(folder, f"{entry['id']}.md")
        shown = Entry.model_validate(map_text(entry, made_visible))
        file.write_text(formats.as_markdown(shown, entry["id"]), "utf-8")
        if not shutil.which(editor[0]):
            say(f"The editor {editor[0]!r} was not found. Name one in $VISUAL or $EDITOR.")
            return
        last_seen = entry
        while subprocess.run([*editor, file]).returncode == 0:
            try:
                changes = _changes_in(file, entry)
                was = {name: last_seen.get(name) for name in changes}
                remark(me.call("knowledge.update", id=entry["id"], was=was, **changes))
                return
            except MoorageError as error:
                say(f"Not saved: {error.message}")
                if error.code == "STALE_CHECK":
                    last_seen = me.call("knowledge.detail", id=entry["id"])["entry"]
                    say("It now reads as follows. Saving again replaces the fields that you changed.\n")
                    describe(me, last_seen)
                can_be_mended = error.code in ("STALE_CHECK", "INVALID_ARGUMENT")
                if not (can_be_mended and typer.confirm("Open it again?", default=True)):
                    say(f"What you typed:\n\n{file.read_text('utf-8', 'replace')}")
                    return
    say("The entry is unchanged.")


def _changes_in(file: Path, entry: Data) -> Data:
    """The fields that the person has changed. Saving the others too would undo somebody else's edits of them."""
    from mcp_server.knowledge import formats

    items = list(formats.read(file))
    problems = [item.message for item in items if isinstance(item, formats.Problem)]
    if problems:
        raise MoorageError("INVALID_ARGUMENT", f"{problems[0]}.", "")
    if len(items) != 1 or not isinstance(items[0], formats.Item) or items[0].origin != entry["id"]:
        raise MoorageError("INVALID_ARGUMENT", "keep the front matter and its id.", "")
    fields = {"sourceRef": "", "reasoning": "", **items[0].draft.to_wire()}
    return {name: value for name, value in fields.items() if value != entry.get(name, "")}


def describe(me: Person, entry: Data) -> None:
    say(
        f"{entry['title']}\n{entry['id']}, {entry['kind']}, {entry['status']}, {entry['confidence']} confidence"
    )
    say(f"\n{entry['content']}\n")
    facts = {
        "Tags": ", ".join(entry["tags"]),
        "Project": entry.get("sourceProjectName"),
        "Session": entry.get("sourceSessionId"),
        "Source": entry.get("sourceRef"),
        "Reasoning": entry.get("reasoning"),
    }
    for label, link in (("Resembles", "duplicateOf"), ("Replaces", "replaces")):
        if link in entry:
            other = me.call("knowledge.get", id=entry[link])["entry"]
            facts[label] = f"{other['id']} ({other['status']}) {other['title']}: {other['content'][:300]}"
    for label, fact in facts.items():
        if fact:
            say(f"{label}: {fact}")


def remark(result: Data) -> None:
    masked = result.get("masked")
    if isinstance(masked, list):  # An import's result has a count under this name.
        say(f"A secret was masked in: {', '.join(masked)}.")
    if "note" in result:
        say(result["note"])


def report(result: Data, as_json: bool = False) -> None:
    if as_json:
        print_json(result)
        return
    entry = result["entry"]
    status = "a candidate" if entry["status"] == "candidate" else entry["status"]
    say(f"{entry['id']} is {status}: {entry['title']}")
    remark(result)
