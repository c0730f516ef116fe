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

DECISIONS = {"p": "published", "r": "archived"}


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
        if choice in "sq":
            return choice == "s"
        if choice == "e":
            edit(me, entry)
            continue
        try:
            report(me.call("knowledge.updateStatus", id=entry_id, status=DECISIONS[choice]))
        except MoorageError as error:
            if error.code not in ("INVALID_STATE", "NOT_FOUND"):
                raise
            say(error.message)
        return True


def _choose() -> str:
    while True:
        try:
            answer = input("\n[p]ublish, [e]dit, [r]eject, [s]kip or [q]uit? ").strip().lower()
        except EOFError:
            return "q"
        if answer and any(word.startswith(answer) for word in ("publish", "edit", "reject", "skip", "quit")):
            return answer[0]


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
            return say(f"The editor {editor[0]!r} was not found. Name one in $VISUAL or $EDITOR.")
        while subprocess.run([*editor, file]).returncode == 0:
            found = list(formats.read(file))
            if len(found) == 1 and isinstance(found[0], formats.Item) and found[0].origin == entry["id"]:
                fields = {"sourceRef": "", "reasoning": "", **found[0].draft.to_wire()}
                return remark(me.call("knowledge.update", id=entry["id"], **fields))
            problems = [each.message for each in found if isinstance(each, formats.Problem)]
            say(f"Not saved: {problems[0] if problems else 'keep the front matter and its id'}.")
            if not typer.confirm("Open it again?", default=True):
                break
    return say("The entry is unchanged.")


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
    if isinstance(masked := result.get("masked"), list):
        say(f"A secret was masked in: {', '.join(masked)}.")
    if "note" in result:
        say(result["note"])


def report(result: Data, as_json: bool = False) -> None:
    if as_json:
        return print_json(result)
    entry = result["entry"]
    say(f"{entry['id']} is {'a ' * (entry['status'] == 'candidate')}{entry['status']}: {entry['title']}")
    return remark(result)
