"""A change to a file as a diff, for the person who is asked to approve it."""

import difflib
import os
from collections.abc import Callable

from mcp_server.files import hiding, text
from mcp_server.files.confinement import Fence
from mcp_server.host.call import Call

MOST_BYTES = 500_000
"""Comparing takes more than linear time."""


def diff(call: Call, name: str, change: Callable[[bytes | None], bytes]) -> str:
    """What `change` would make of a file, which it is given as None if absent. Empty if a diff cannot show it.

    A request is stored, and its session can read it. So it never quotes a file that the agent may not read.
    """
    may_quote = call.caller.kind == "agent" and call.caller.grant.includes("files.read")
    if not may_quote or hiding.names_secret_file(call, name):
        return ""
    fence = Fence.of(call)
    with text.explained(name):
        path = fence.resolve(name, writing=True)
        before = None
        if os.path.lexists(path):
            before = text.read_bytes(path, name)
        after = change(before)
    if max(len(before or b""), len(after)) > MOST_BYTES or b"\0" in (before or b""):
        return ""
    old_name = "/dev/null" if before is None else f"a/{fence.name(path)}"
    lines = difflib.unified_diff(
        _lines(call, before or b""), _lines(call, after), old_name, f"b/{fence.name(path)}", lineterm=""
    )
    return "\n".join(lines)


def _lines(call: Call, content: bytes) -> list[str]:
    """Secrets are hidden in the whole text, since a hunk may hold only a part of one."""
    whole = call.secrets.hide(content.decode("utf-8-sig", "replace")).replace("\r\n", "\n")
    *lines, unended = whole.split("\n")
    if unended:
        lines.append(f"{unended}\n\\ No newline at end of file")
    return lines
