"""Drawing stacks: each worktree under the one that it lands on."""

from collections.abc import Iterator

from mcp_server.cli.shared import Data


def target_of(workspace: Data) -> str | None:
    """None for the primary, and for a worktree whose work could not be measured."""
    target: str | None = workspace.get("work", {}).get("target")
    return target


def as_trees(workspaces: list[Data]) -> Iterator[tuple[str, Data]]:
    """Each workspace with the lines to draw before its name. The primary has no children."""
    by_branch = {workspace.get("branch"): workspace for workspace in workspaces if target_of(workspace)}
    children: dict[str, list[Data]] = {workspace["id"]: [] for workspace in workspaces}
    roots = []
    for workspace in workspaces:
        target = target_of(workspace)
        parent = by_branch.get(target) if target else None
        if parent:
            children[parent["id"]].append(workspace)
        else:
            roots.append(workspace)
    drawn: set[str] = set()

    def branch_out(workspace: Data, own_lines: str, indent: str) -> Iterator[tuple[str, Data]]:
        drawn.add(workspace["id"])
        yield own_lines, workspace
        below = [child for child in children[workspace["id"]] if child["id"] not in drawn]
        for child in below[:-1]:
            yield from branch_out(child, f"{indent}├─ ", f"{indent}│  ")
        for child in below[-1:]:
            yield from branch_out(child, f"{indent}└─ ", f"{indent}   ")

    for workspace in (*roots, *workspaces):  # The rest are those whose targets form a ring.
        if workspace["id"] not in drawn:
            yield from branch_out(workspace, "", "")
