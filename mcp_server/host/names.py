"""Names in place of ids. A workspace's *name* is its branch or its absolute path, as `workspace.list` shows them.

The gate replaces a name with its id before anything else reads the call, so the journal and an approval hold the id.
A relative path is no name: its meaning would change with the binding, which a call that names its place ignores.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath

from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import advice
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible
from mcp_server.host.records import workspaces

CANDIDATES_SHOWN = 10


@dataclass(frozen=True)
class Candidate:
    """A workspace that a name could stand for."""

    id: str
    root: str
    branch: str | None

    def is_named(self, name: str) -> bool:
        if os.path.isabs(name):
            return self.root in (str(PurePath(name)), os.path.realpath(name))
        return self.branch == name.removeprefix("refs/heads/")

    def __str__(self) -> str:
        return f"{self.id} ({self.branch or 'no branch'}, {self.root})"


def choose_workspace(name: str, candidates: list[Candidate]) -> str:
    """The id of the one candidate with this name. A refusal lists candidates, so all must be the caller's to see."""
    matches = [candidate for candidate in candidates if candidate.is_named(name)]
    if len(matches) == 1:
        return matches[0].id
    if matches:
        raise MoorageError(
            "INVALID_ARGUMENT", f"{name[:80]!r} fits several workspaces.", f"Give one id: {listed(matches)}."
        )
    refusal = workspaces.not_found(name)
    if candidates:
        refusal.recovery = advice("Give an id, branch or path: {}. {}", listed(candidates), refusal.recovery)
    raise refusal


def listed(candidates: list[Candidate] | list[str]) -> str:
    shown = "; ".join(map(str, candidates[:CANDIDATES_SHOWN]))
    if len(candidates) > CANDIDATES_SHOWN:
        return f"{shown}; and {len(candidates) - CANDIDATES_SHOWN} more"
    return shown


def _present_workspaces(call: Call) -> Iterator[Candidate]:
    """Those of the caller's project. The list also finds a worktree that plain git has only just made."""
    listing = call.host.find("workspace.list")
    assert listing
    cursor = None
    while True:
        page = listing.run(call, listing.arguments.model_validate({"cursor": cursor})).to_wire()
        for view in page["workspaces"]:
            yield Candidate(view["id"], view["root"], view.get("branch"))
        cursor = page.get("nextCursor")
        if not cursor:
            return


def _identify_workspace(call: Call, name: str) -> str:
    return choose_workspace(name, list(_present_workspaces(call)))


WORKSPACE = Visible(Call.find_workspace, _identify_workspace)
"""Marks an argument that is a workspace's id or name."""
