"""A refusal's advice names only calls and arguments that exist."""

import ast
import re
from pathlib import Path

import pytest
from mcp import types

import mcp_server
from mcp_server.catalog import toolsets


def every_advice():
    """The literal parts of each `recovery` in the source."""
    for path in Path(mcp_server.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "MoorageError" and len(node.args) > 2:
                yield from (
                    str(part.value) for part in ast.walk(node.args[2]) if isinstance(part, ast.Constant)
                )


def test_every_operation_that_is_advised_exists():
    names = {operation.name for operation in toolsets.everything()}
    prefixes = "|".join({name.partition(".")[0] for name in names})
    pattern = re.compile(rf"(?<![\w./])(?:{prefixes})\.(?!json\b|md\b|toml\b)[a-z]\w+")
    advised = {name for advice in every_advice() for name in pattern.findall(advice)}
    assert "workspace.list" in advised
    assert advised - names == set()


@pytest.mark.parametrize(
    ("operation", "arguments", "advised"),
    [
        ("files.list", {}, []),
        ("workspace.createWorktree", {"branch": "other"}, []),
        ("workspace.note", {"text": "Half done."}, ["workspaceId"]),
    ],
)
def test_chats_that_share_a_session_are_advised_only_arguments_of_their_call(
    connect, operation, arguments, advised
):
    cursor = types.Implementation(name="cursor-vscode", version="1.0.0")
    client = connect(session="main", toolsets="all", client={"client_info": cursor})
    client.call("workspace.createWorktree", branch="side", continueHere=True)
    recovery = client.refused(operation, **arguments).recovery
    assert re.findall("workspaceId|cwd", recovery) == advised
