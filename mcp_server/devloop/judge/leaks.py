"""Keeping the secrets that Moorage knows out of a loop's commits, commands and records."""

import json
from collections.abc import Iterable
from typing import TypeVar

from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import MASK, Secrets
from mcp_server.host.wire import Arguments, excerpt, map_text
from mcp_server.vcs.run import Place
from mcp_server.workspaces import committed_secrets

A = TypeVar("A", bound=Arguments)


def masked(secrets: Secrets, args: A) -> A:
    """A call's arguments with their secrets hidden. Nothing is guessed, so a contract's examples stay."""
    given = args.model_dump(mode="json", by_alias=True, exclude_unset=True)
    hidden = map_text(given, secrets.hide_distinctive)
    if hidden == given:
        return args
    return args.model_validate_json(json.dumps(hidden))


def refuse_in_commands(secrets: Secrets, commands: Iterable[str | None]) -> None:
    """A loop stores its commands to run them again, and a masked command would not run."""
    for command in filter(None, commands):
        shown = secrets.including(commands=[command]).hide_distinctive(command)
        if shown != command:
            raise MoorageError(
                "INVALID_ARGUMENT",
                f"A loop stores its commands, and this one holds a secret: {excerpt(shown, 300)}",
                'Let the command read it from the environment ("$NAME"), or from a file that git ignores.',
            )


def refuse_in_cases(secrets: Secrets, args: Arguments) -> None:
    """Integration cases are stored too, and a masked one would send another request."""

    def check(text: str) -> str:
        if secrets.found_in(text):
            raise MoorageError(
                "INVALID_ARGUMENT",
                f"A loop stores its cases, and this text holds a secret: {excerpt(secrets.hide(text), 300)}",
                "Use a made-up value, or get one in an earlier step of the case.",
            )
        return text

    map_text(args.model_dump(mode="json"), check)


def refuse_in_commit(secrets: Secrets, place: Place, parents: list[str], tree: str) -> None:
    """Refuse to commit `tree` if it holds a secret that none of the parent commits holds."""
    holding = committed_secrets.in_tree(secrets, place, parents, tree)
    if holding:
        raise MoorageError(
            "INVALID_STATE",
            f"Nothing was committed, because there is a secret in {excerpt(', '.join(holding), 1000)} "
            f"in {place.folder}.",
            "Name its variable there in place of its value, or have git ignore the file. Then try again.",
        )


def masked_patch(secrets: Secrets, patch: bytes) -> bytes:
    for line in secrets.lines():
        patch = patch.replace(line, MASK.encode())
    return patch
