"""The table of worktrees, which `moorage status` and `moorage worktrees` both print."""

import shutil
import sys
from collections.abc import Callable

from mcp_server.cli.shared import Data, Part, join_present
from mcp_server.cli.worktrees.names import label
from mcp_server.cli.worktrees.trees import as_trees, target_of

_WORK_HEADINGS = ("TARGET", "FILES", "CONFLICTS", "CHECK")
_COLUMN_GAP = 2


def with_details(workspaces: list[Data], details_of: Callable[[Data], list[str]]) -> list[Part]:
    """The table, and then a paragraph for each workspace that has details.

    On a terminal too narrow for the table, each path starts its paragraph instead: in a column it would be broken.
    """
    headings: tuple[str, ...] = ("BRANCH", *_WORK_HEADINGS, "PATH")
    rows = [
        [drawing + _branch_cell(workspace), *_work_cells(workspace), workspace["root"]]
        for drawing, workspace in as_trees(workspaces)
    ]
    do_paths_fit = _fits(headings, rows)
    if not do_paths_fit:
        headings = headings[:-1]
        rows = [row[:-1] for row in rows]
    parts: list[Part] = [(headings, rows)]
    for workspace in workspaces:
        lines = details_of(workspace)
        if not do_paths_fit:
            lines = [workspace["root"], *lines]
        if lines:
            parts.append("\n  ".join([f"\n{label(workspace)}", *lines]))
    return parts


def _fits(headings: tuple[str, ...], rows: list[list[str]]) -> bool:
    if not sys.stdout.isatty():
        return True
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(headings, *rows, strict=True)]
    return sum(widths) + _COLUMN_GAP * (len(widths) - 1) <= shutil.get_terminal_size().columns


def _work_cells(workspace: Data) -> list[str]:
    """One for each of `_WORK_HEADINGS`."""
    if not target_of(workspace):
        return [""] * len(_WORK_HEADINGS)
    work = workspace["work"]
    return [
        f"{work['target']} +{work['ahead']} -{work['behind']}",
        _files_cell(work),
        ", ".join(other["branch"] for other in work["conflictsWith"]),
        _check_cell(work),
    ]


def _branch_cell(workspace: Data) -> str:
    operation = workspace.get("work", {}).get("operation") or workspace.get("operation", "")
    return f"{label(workspace)} {operation}".strip()


def _files_cell(work: Data) -> str:
    if not work["files"]:
        return ""
    cell = f"{work['files']} (+{work['added']} -{work['removed']})"
    if work["dirty"]:
        cell += ", not all committed"
    return cell


def _check_cell(work: Data) -> str:
    states = [work.get("check"), work.get("landing", {}).get("state")]
    if work.get("delivered") and "landed" not in states:
        states.append("delivered")
    return join_present(", ", dict.fromkeys(states))  # The two may be the same word.
