"""Declaring the console's reads. They are for a person only, but one who may be an agent can still look."""

from functools import partial

from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.grants import Risk
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments

NO_LIMIT = -1
"""The count for which SQLite's `LIMIT` gives every row."""


class InProject(Arguments):
    project_id: str


def masked_if_guarded(call: Call, workspace: Workspace, texts: list[str]) -> list[str]:
    """These texts, without the workspace's secrets if the person who reads them may be an agent."""
    if not call.caller.guard:
        return texts
    secrets = call.host.secrets(workspace)
    return [secrets.mask(text) for text in texts]


def _looking(call: Call, _: Arguments) -> Risk:
    return "low"


# The guard rail is against acting as a person. Looking passes it, or a guarded console would be blank.
read = partial(operation, effect="read", risk="person", risk_of=_looking)
