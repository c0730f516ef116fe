"""What an AI node is shown: the workspace's changes, and the output of the nodes that it needs."""

from typing import NamedTuple

from mcp_server.activities import registry
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import excerpt
from mcp_server.planning.workflows import changes
from mcp_server.planning.workflows.graph import AiConfig
from mcp_server.planning.workflows.store import NodeRun

MATERIAL_CHARACTERS = 64_000
"""How much an AI node is shown of the changes and of its needs' output, together."""


class _Output(NamedTuple):
    text: str
    is_whole: bool


def work_to_show(host: Host, workspace_id: str, needs: list[NodeRun], config: AiConfig) -> list[str]:
    """The changes, then each need's output. A gate fails rather than judge a part of the work.

    The work is the changes if the node names them, and else all that its needs printed.
    """
    sections = []
    room = MATERIAL_CHARACTERS
    if config.changes_since:
        workspace = workspaces.get(host.db, workspace_id)
        diff = changes.since(workspace, config.changes_since, room)
        if config.gate:
            _refuse_unjudgeable_changes(diff, workspace, config.changes_since)
        shown = diff
        if len(diff) > room:
            # The prompt is masked later, when half of a secret would no longer be recognised.
            shown = excerpt(host.secrets(workspace).mask(diff), room)
        sections.append(f"# Changes\n{shown}")
        room = max(room - len(diff), 0)
    outputs = {need.id: _output_of(host, need, room) for need in needs}
    are_whole = all(output.is_whole for output in outputs.values())
    all_fit = are_whole and sum(len(output.text) for output in outputs.values()) <= room
    if config.gate and not config.changes_since and not all_fit:
        raise _too_long("The output of its needs is")
    for need in needs:
        text = outputs[need.id].text
        if not all_fit:
            text = _cut_to_share(need, outputs[need.id], room // len(outputs))
        remark = need.error or need.choice or ""
        sections.append(f"# Step {need.id}: {need.state}\n{remark}\n{text}")
    return sections


def _refuse_unjudgeable_changes(diff: str, workspace: Workspace, since: str) -> None:
    if len(diff) > MATERIAL_CHARACTERS:
        raise _too_long("The changes are")
    if not diff:
        raise MoorageError(
            "INVALID_STATE",
            f"Nothing in {workspace.root} differs from {since}, so the gate has no work to judge.",
            "Run the workflow where the work is, or set changesSince to the commit before it.",
        )


def _too_long(subject: str) -> MoorageError:
    return MoorageError(
        "LIMIT_EXCEEDED",
        f"{subject} over {MATERIAL_CHARACTERS:,} characters, and a gate passes only what it has seen whole. "
        "Split the work, or review it without a gate.",
        "No model was asked.",
    )


def _cut_to_share(need: NodeRun, output: _Output, share: int) -> str:
    if output.is_whole and len(output.text) <= share:
        return output.text
    return f"{output.text[:share]}\n[Part of this output is left out. It ends:]\n{need.output}"


def _output_of(host: Host, need: NodeRun, room: int) -> _Output:
    """A need's output, read until it passes `room` characters."""
    if need.activity_id is None:
        return _Output(need.output or "", is_whole=True)
    log = registry.log(host, need.activity_id)
    text = ""
    cursor = 0
    while len(text) <= room:
        page = log.page(cursor, MATERIAL_CHARACTERS)
        if page.skipped_bytes:
            break
        text += page.text
        if page.eof or page.next_cursor == cursor:
            return _Output(text, is_whole=True)
        cursor = page.next_cursor
    return _Output(text, is_whole=False)
