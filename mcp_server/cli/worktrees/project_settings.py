"""`moorage init`: drafting a project's settings, trusting them, and trying its check."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from mcp_server.base.errors import MoorageError
from mcp_server.cli.shared import HERE, Data, Json, Person, Root, Yes, confirm, person, print_json, say
from mcp_server.cli.worktrees.landing import follow_landing
from mcp_server.cli.worktrees.names import chosen
from mcp_server.vcs import refs

app = typer.Typer()


@app.command()
def init(
    fill: Annotated[
        bool, typer.Option("--fill", help="Draft the keys that an existing file leaves empty.")
    ] = False,
    yes: Yes = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Draft .moorage.toml, which makes new worktrees ready to use. If it exists, show it and trust it."""
    can_ask = sys.stdin.isatty() and not yes and not as_json
    with person(root) as me:
        result = me.call("workspace.init", fill=fill)
        if "stillInForce" in result:
            _trust_removal(me, result, yes=yes, as_json=as_json)
            result = me.call("workspace.init")
        if not as_json:
            _show(result)
        if "offer" in result and not as_json:
            result = _offer(me, result, can_ask=can_ask)
        is_new = result["drafted"] or not result["trusted"]
        if not result["trusted"]:
            confirm("Let its commands run unasked, and its caches be deleted unsaved?", yes)
            result |= me.call("workspace.trust", digest=result["digest"])
        if as_json:
            print_json(result)
            return
        say("It is trusted. After a change to a command or to `caches`, run `moorage init` again.")
        if is_new and _has_a_check(result["text"]):
            _try_the_check(me, can_ask=can_ask)


def _show(result: Data) -> None:
    heading = f"Wrote {result['path']}" if result["drafted"] else result["path"]
    say(f"{heading}:\n\n{result['text']}")
    if not result["drafted"]:  # A draft has its notes as comments.
        for note in result.get("notes", ()):
            say(f"Note: {note}")


def _offer(me: Person, result: Data, *, can_ask: bool) -> Data:
    say(f"It leaves these keys empty, and they can be drafted:\n\n{result['offer']}")
    if not can_ask:
        say("`moorage init --fill` adds them.")
    elif typer.confirm("Add them?", err=True):
        return me.call("workspace.init", fill=True)
    return result


def _trust_removal(me: Person, shown: Data, *, yes: bool, as_json: bool) -> None:
    if not as_json:
        say(f"{shown['path']} is absent. What you last trusted still applies:\n\n{shown['stillInForce']}")
    if not yes and not sys.stdin.isatty():
        raise MoorageError(
            "INVALID_STATE",
            f"{shown['path']} is absent, and nobody could be asked whether its settings should end.",
            "Restore the file. Or pass --yes, to drop those settings and draft new ones.",
        )
    confirm("Trust its removal, so that these settings end and new ones are drafted?", yes)
    me.call("workspace.trust", digest=shown["digest"])


def _has_a_check(text: str) -> bool:
    import tomllib

    return bool(tomllib.loads(text).get("check"))


def _try_the_check(me: Person, *, can_ask: bool) -> None:
    if not can_ask:
        say("Nothing has been run. `moorage check` tries the set-up and the check in a fresh checkout.")
        return
    if not typer.confirm("Try the set-up and the check now, in a fresh checkout?", default=True, err=True):
        return
    here = chosen(me, None)
    head = refs.commit_of(Path(here["root"]), "HEAD")
    queued = me.call(
        "workspace.land", workspaceId=here["id"], checkOnly=True, expectedHead=head, waitSeconds=0
    )
    if not follow_landing(me, queued, shown=True)["activity"].get("succeeded"):
        say("Mend `setup` or `check` in .moorage.toml, then run `moorage init` again.")
        raise typer.Exit(1)
