"""Keeping the secrets that Moorage knows out of what it pushes."""

from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import Secrets
from mcp_server.host.wire import excerpt, printable
from mcp_server.workspaces import committed_secrets


def refuse_in_commits(secrets: Secrets, root: Path, head: str, on_the_forge: list[str]) -> None:
    leaking = committed_secrets.in_commits(secrets, root, head, on_the_forge)
    if leaking:
        named = excerpt(secrets.hide(printable(", ".join(leaking))), 1000)
        raise MoorageError(
            "INVALID_STATE",
            f"A commit holds a known secret, in {named}. Nothing was pushed.",
            "Rewrite those commits without it: a later commit that removes it is not enough. "
            "If it is no secret, push the branch yourself first.",
        )
